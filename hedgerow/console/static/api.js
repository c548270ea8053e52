// Speaking to the console, and following what it shows.

import { useLayoutEffect, useState } from "./vendor/hooks.js";

export const query = (runs, others = {}) =>
  new URLSearchParams([...runs.map((run) => ["run", run]), ...Object.entries(others)]);

export const link = (page, ...runs) => `#${page}?${query(runs)}`;

/** An error has the `faults` that the console gave, each a key and a reason. */
async function request(path, body, token = localStorage.token) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const options = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("The console does not answer. If it has stopped, start it again, and open its new link.");
  });
  if (response.ok) return response;
  const { error, faults } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? "The console failed; its terminal says why."), { faults });
}

/** Move the link's token from the address bar to this origin's storage, unless it is an earlier console's.
 *  The result is what the console says of itself, if it took the token. */
export async function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  history.replaceState(null, "", `/${location.hash}`);
  return request("about", null, token).then(
    (response) => ((localStorage.token = token), response.json()),
    () => {},
  );
}

export const api = async (path, body) => (await request(path, body)).json();

export const download = async (name, path, body) => save(name, await (await request(path, body)).blob());

export function save(name, blob) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

let pressed = false;
for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
  // A select's menu takes the release for itself.
  addEventListener(
    type,
    (event) => (pressed = event.buttons === 1 && !event.target.closest?.("select")),
    true,
  );
}

/** Wait for this before showing an answer: what moves between a press and its release is not clicked. */
export async function released() {
  while (pressed) await sleep(20);
}

const RETRY = 1000;
const OVERDUE = 3500;
const SILENT = new Error("There has been no answer for some seconds, so this page may be out of date.");

/** The latest `view` that `ask` gave, which is called with the one before while the page is shown, and again
 *  after `pause(view)` milliseconds. `error` is set while it fails or is overdue, and `refresh` asks at once. */
export function useFollowed(ask, pause, first) {
  const [{ view, error }, setState] = useState({ view: first });
  const [turn, setTurn] = useState(0);
  useLayoutEffect(() => {
    let shown = true;
    (async () => {
      for (let latest = view, took = 0, isFirst = true; shown; isFirst = false) {
        if (isFirst || !document.hidden) {
          const started = performance.now();
          // A request to a frozen process, or through a dead tunnel, neither fails nor ends.
          const overdue = () => shown && !isFirst && setState((old) => ({ error: SILENT, ...old }));
          const timer = setTimeout(overdue, Math.max(OVERDUE, 2 * took));
          const state = await ask(latest).then(
            (view) => ({ view }),
            (error) => ({ view: latest, error }),
          );
          clearTimeout(timer);
          took = performance.now() - started;
          await released();
          if (shown) setState(state);
          latest = state.view;
        }
        // A slow answer waits longer, so that watching takes little from the run.
        await sleep(Math.max(latest ? pause(latest) : RETRY, Math.min(2 * took, 3000)));
      }
    })();
    return () => (shown = false);
  }, [turn]);
  return { view, error, refresh: () => setTurn((turn) => turn + 1) };
}
