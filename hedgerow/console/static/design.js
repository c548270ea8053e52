// The page on which a scenario is designed, and from which it is run.

import { api, link, save, useFollowed } from "./api.js";
import { adopt, answer, draft, resize, send, settled, undo, withValid, write } from "./draft.js";
import { Form } from "./form.js";
import { KitsDialog } from "./kits.js";
import { store } from "./store.js";
import { SubmitDialog } from "./submit.js";
import { SweepDialog } from "./sweep.js";
import { Topology } from "./topology.js";
import { Button, counted, Heading, html, Notice, Segments, toast, Unanswered } from "./ui.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";

const LEVELS = { simple: "Simple", expert: "Expert", toml: "TOML" };
const RUNTIMES = { local: "In one process", processes: "A process per node" };

const preferences = store({ level: "simple", runtime: null }, "preferences");

export function Design({ operator }) {
  const current = draft.use();
  const { view, error, earlier } = answer.use();
  const { level, runtime } = preferences.use();
  const [Asking, setAsking] = useState(null);
  const runtimes = { ...(operator && { federation: "On the federation" }), ...RUNTIMES };
  const where = runtime in runtimes ? runtime : Object.keys(runtimes)[0];
  const { view: standing } = useFollowed(
    async () => (operator ? api("federation/size") : {}),
    () => 5000,
  );
  const size = where === "federation" ? (standing?.nodes ?? current.size) : null;
  useLayoutEffect(() => resize(size), [size]);
  useEffect(() => void send(), []);
  if (!view) return html`<${Unanswered} error=${error} />`;

  const faults = [...view.faults, ...(view.found ?? [])];
  // The form is of the last text that the console read, so it must not be edited while there is a later one.
  const asText = level === "toml" || !view.form || Boolean(error && view.toml !== current.toml);
  const ask = (dialog) => () => withValid(async () => setAsking(() => dialog)).catch(showFault);
  async function download() {
    const toml = current.edits.length || current.typing ? await settled() : current.toml;
    save(`${answer.get().view.stem}.toml`, new Blob([toml]));
  }
  async function start() {
    const { run } = await withValid((design) => api("start", { ...design, runtime: where }));
    location.hash = link("run", run);
  }

  return html`
    <${Heading} title="Design a federation" description="Every setting has a working default.">
      <${Loader} />
      <${Button} action=${download}>Download TOML<//>
      <${Button} action=${ask(KitsDialog)}>Get kits<//>
      <${Button} action=${ask(SweepDialog)}>Sweep<//>
    <//>
    <${Notice} text=${error && `${error.message} What you have typed is kept.`} />
    <div class="designer" onKeyUp=${revealFocus}>
      <section class="card" aria-label="Settings">
        <div class="bar">
          <${Segments}
            name="View"
            labels=${LEVELS}
            chosen=${asText ? "toml" : level}
            choose=${(level) => preferences.set({ level })}
          />
          <div class="actions">
            <${Button} class="link" action=${undo} aria-disabled=${!earlier.length && !current.edits.length}>
              Undo
            <//>
            <${Button} class="link" action=${() => adopt("")}>Start again<//>
          </div>
        </div>
        ${
          asText
            ? html`<${Source} current=${current} faults=${faults} readable=${Boolean(view.form)} />`
            : html`
                <${Form}
                  groups=${view.form}
                  faults=${faults}
                  expert=${level === "expert"}
                  current=${current}
                />
              `
        }
      </section>
      <${Topology} drawing=${view.drawing} />
    </div>
    <section class="card launch" aria-label="Run">
      <div role="status">
        ${
          faults.length > 0 &&
          html`
            <button type="button" class="link fault" onClick=${focusFault}>
              ${counted(faults.length, "fault")}
            </button>
          `
        }
      </div>
      <select
        aria-label="Runtime"
        value=${where}
        onChange=${({ target }) => preferences.set({ runtime: target.value })}
      >
        ${Object.entries(runtimes).map(([value, label]) => html`<option value=${value}>${label}</option>`)}
      </select>
      ${
        where === "federation"
          ? html`<${Button} class="primary" action=${ask(SubmitDialog)}>Submit<//>`
          : html`<${Button} class="primary" action=${start} onError=${showFault}>Run<//>`
      }
    </section>
    ${Asking && html`<${Asking} view=${view} where=${where} onClose=${() => setAsking(null)} />`}
  `;
}

/** The browser leaves a field where it is if any of it shows, though the Run bar may cover the rest. */
const revealFocus = ({ key, target }) => key === "Tab" && target.scrollIntoView({ block: "nearest" });

function focusFault() {
  document.querySelector('.designer :is([aria-invalid="true"], .group > * > .fault:not(:empty))')?.focus();
}

function showFault(error) {
  toast(error);
  requestAnimationFrame(focusFault);
}

function Loader() {
  const picker = useRef();
  async function load() {
    const bytes = await picker.current.files[0].arrayBuffer();
    picker.current.value = "";
    try {
      return adopt(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
    } catch {
      throw new Error("That file is not UTF-8 text; save it as UTF-8.");
    }
  }
  return html`
    <${Button} action=${() => picker.current.click()}>Load TOML<//>
    <input ref=${picker} type="file" accept=".toml" hidden onChange=${() => load().catch(toast)} />
  `;
}

/** The scenario as text. Typing in it keeps the view on it, even once a syntax error is mended. */
const Source = ({ current, faults, readable }) => html`
  <div class="source">
    <textarea
      aria-label="The scenario as TOML"
      aria-describedby="source-faults"
      aria-invalid=${faults.length > 0}
      placeholder="# Every key has a working default."
      spellcheck=${false}
      readonly=${current.edits.length > 0}
      value=${current.toml}
      onInput=${({ target }) => (preferences.set({ level: "toml" }), write(target.value))}
      onBlur=${() => send()}
    />
    <div id="source-faults" role="status">
      ${faults.map(({ key, reason }) => html`<p class="fault">${key ? `${key}: ${reason}` : reason}</p>`)}
      ${!readable && html`<p class="caption">The form comes back once this is mended.</p>`}
    </div>
  </div>
`;
