// Speaking to the console. The token moves from the address bar to this origin's storage at once.

import { h } from "./dom.js";

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.token = given;
  history.replaceState(null, "", `/${location.hash}`);
}

export const query = (runs, others = {}) =>
  new URLSearchParams([...runs.map((run) => ["run", run]), ...Object.entries(others)]);

export const link = (page, ...runs) => `#${page}?${query(runs)}`;

async function request(path, body) {
  const headers = { Authorization: `Bearer ${localStorage.token}`, "Content-Type": "application/json" };
  const options = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("The console does not answer. Start it again, and open its new link.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "The console failed; its terminal says why.");
}

export const api = async (path, body) => (await request(path, body)).json();

export const download = async (name, path, body) => save(name, await (await request(path, body)).blob());

export function save(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Call `step` again after as many milliseconds as it returns, while the page is shown and `signal` lasts. */
export async function repeat(signal, step) {
  let pause = 0;
  while (!signal.aborted) {
    const started = performance.now();
    if (!pause || !document.hidden) pause = await step();
    // A slow step waits longer, so that watching takes little from the run.
    await new Promise((resume) => setTimeout(resume, Math.max(pause, 2 * (performance.now() - started))));
  }
}
