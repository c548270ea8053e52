// The components that every page uses. Text only ever enters a page as text nodes and attribute values.

import { store } from "./store.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);

const message = store({ text: "" });
let messageTimer;

export function toast(error) {
  message.set({ text: error.message });
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => message.set({ text: "" }), 8000);
}

export const Toast = () => html`<p class="toast" role="alert">${message.use().text}</p>`;

/** A button that is busy until its `action` ends, and hands an error to `onError`. */
export function Button({ action, onError = toast, children, ...attributes }) {
  const [busy, setBusy] = useState(false);
  async function onClick() {
    if (busy) return;
    setBusy(true);
    await Promise.resolve().then(action).catch(onError);
    setBusy(false);
  }
  return html`
    <button type="button" aria-busy=${busy} onClick=${onClick} ...${attributes}>${children}</button>
  `;
}

/** One choice among `labels`, which maps each value to its label. */
export const Segments = ({ name, labels, chosen, choose }) => html`
  <div class="segments" role="group" aria-label=${name}>
    ${Object.entries(labels).map(
      ([value, label]) => html`
        <button key=${value} type="button" aria-pressed=${value === chosen} onClick=${() => choose(value)}>
          ${label}
        </button>
      `,
    )}
  </div>
`;

export const Pill = ({ status }) => html`<span class="pill" data-status=${status}>${status}</span>`;

export const Notice = ({ text, kind = "error" }) =>
  text &&
  html`<p class="notice ${kind}" role=${kind === "error" ? "alert" : "status"}>${text}</p>`;

/** A page's title, with its actions as children. */
export function Heading({ title, description, children }) {
  useEffect(() => void (document.title = `${title} · Hedgerow`), [title]);
  return html`
    <header class="heading">
      <div>
        <h1>${title}</h1>
        <p class="description">${description}</p>
      </div>
      <div class="actions">${children}</div>
    </header>
  `;
}

/** What a page shows before its first answer. */
export const Unanswered = ({ error }) =>
  error &&
  html`
    <${Heading} title="Nothing to show" />
    <${Notice} text=${error.message} />
  `;

/** A modal dialog with a button `verb` for its `action`. It closes once that has succeeded, unless it `stays`, and
 *  otherwise shows why not. Without an action it only informs. */
export function Dialog({ title, verb, action, danger, stays, onClose, children }) {
  const dialog = useRef();
  const [error, setError] = useState();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const close = () => dialog.current?.close();
  return html`
    <dialog ref=${dialog} aria-labelledby="dialog-title" onClose=${onClose}>
      <h2 id="dialog-title">${title}</h2>
      ${children}
      <${Notice} text=${error?.message} />
      <div class="actions">
        <${Button} action=${close}>${action ? "Back" : "Close"}<//>
        ${
          action &&
          html`
            <${Button}
              class=${danger ? "danger" : "primary"}
              action=${async () => (await action(), stays || close())}
              onError=${setError}
            >
              ${verb}
            <//>
          `
        }
      </div>
    </dialog>
  `;
}

export const count = (number) => number.toLocaleString("en");

/** A number with its `noun`, as in "1 run" and "2 runs". */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const [DAY, TIME] = [{ dateStyle: "medium" }, { timeStyle: "medium" }];

/** A time in seconds of the Unix epoch, with its date unless that is today. */
export function when(seconds) {
  const date = new Date(1000 * seconds);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, today ? TIME : { ...DAY, ...TIME });
}
