// The dialog in which the design is crossed with lists of values, and started as a sweep.

import { api, link, released } from "./api.js";
import { draft, withValid } from "./draft.js";
import { Members, submit } from "./submit.js";
import { Button, count, counted, Dialog, html } from "./ui.js";
import { useEffect, useState } from "./vendor/hooks.js";

const FIRST_AXES = [
  { key: "defence.rule", text: "fedavg, median, sieve" },
  { key: "seed", text: "0, 1, 2" },
];

export function SweepDialog({ view, where, onClose }) {
  const { toml, size, axes: typed } = draft.use();
  const axes = typed ?? FIRST_AXES;
  const [{ plan, error }, setChecked] = useState({});
  const [keys, setKeys] = useState({});
  useEffect(() => void api("sweep/keys", { toml, size }).then(setKeys, () => {}), []);
  useEffect(() => {
    let latest = true;
    const check = async () => {
      const checked = await api("sweep/plan", { toml, size, axes }).then(
        (plan) => ({ plan }),
        (error) => ({ error }),
      );
      await released();
      if (latest) setChecked(checked);
    };
    const timer = setTimeout(check, 400);
    return () => ((latest = false), clearTimeout(timer));
  }, [axes, size]);

  const change = (at, changes) => draft.set({ axes: axes.with(at, { ...axes[at], ...changes }) });
  const unused = ["attack.name", ...Object.keys(keys)].find(
    (key) => key in keys && !axes.some((axis) => axis.key === key),
  );
  const add = () => draft.set({ axes: [...axes, { key: unused, text: "" }] });
  async function start() {
    if (where === "federation") return submit(axes);
    const { run } = await withValid(({ toml }) => api("sweep/start", { toml, axes }));
    location.hash = link("run", run);
  }
  return html`
    <${Dialog}
      title="Sweep this design"
      verb=${where === "federation" ? "Submit the sweep" : "Start the sweep"}
      action=${start}
      onClose=${onClose}
    >
      <p>It runs once for each combination of these values. Put commas between them.</p>
      ${where === "federation" && html`<${Members} view=${view} />`}
      ${axes.map(
        ({ key, text }, at) => html`
          <div class="axis">
            <select
              aria-label="Setting ${at + 1}"
              value=${key}
              onChange=${({ target }) => change(at, { key: target.value })}
            >
              ${[...new Set([...Object.keys(keys), key])].map(
                (each) => html`<option key=${each} value=${each}>${each}</option>`,
              )}
            </select>
            <input
              aria-label="Values of ${key}"
              value=${text}
              spellcheck=${false}
              autocapitalize="off"
              onInput=${({ target }) => change(at, { text: target.value })}
            />
            <${Button}
              class="link"
              aria-label="Remove ${key}"
              action=${() => draft.set({ axes: axes.toSpliced(at, 1) })}
            >
              Remove
            <//>
            <p class="caption">${keys[key]?.join(", ")}</p>
          </div>
        `,
      )}
      <${Button} action=${add} disabled=${!unused}>Vary another setting<//>
      <p role="status" class=${error ? "fault plan" : "note plan"}>
        ${error?.message ?? (plan && described(plan))}
      </p>
    <//>
  `;
}

const described = ({ cells, runs, inapplicable }) =>
  `${counted(cells, "cell")}, in ${counted(runs, "run")}.` +
  (inapplicable.length ? ` ${count(inapplicable.length)} cannot run: ${inapplicable[0]}` : "");
