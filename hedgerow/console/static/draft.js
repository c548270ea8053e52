// The design as the user has left it: its TOML, and the edits that the console has yet to write into that.
// Every control shows the draft, and each keystroke goes into it, so that nothing typed is kept anywhere else.

import { api, released } from "./api.js";
import { store } from "./store.js";
import { toast } from "./ui.js";

const MOST_UNDONE = 100;
const RETRY = 2000;

/** `typing` is the edit of the field that is being typed in. The `shelf` is the console's to read. `size` is the
 *  standing federation's, while the design is meant for that. */
export const draft = store(
  { toml: "", shelf: "", size: null, edits: [], typing: null, axes: null },
  "draft",
  true,
);

/** The console's `view` of the draft, the `error` while it gives none, and the versions that Undo goes back to. */
export const answer = store({ view: null, error: null, earlier: [] });

let queue = Promise.resolve();
let timer;

/** The text of the field `key`, if the view does not have it yet. */
export const unsent = ({ edits, typing }, key) =>
  [...edits, typing].findLast((edit) => edit?.key === key)?.text;

/** The field `key` of the form in `view`. */
export const fieldOf = ({ form }, key) =>
  form.flatMap(({ fields }) => fields).find((each) => each.key === key);

export const type = (key, text) => draft.set({ typing: { do: "set", key, text } });

/** End the typing, add any `more` edits, and send them. The result is whether all have been made. */
export function send(...more) {
  const { edits, typing } = draft.get();
  if (typing || more.length) draft.set({ edits: [...edits, typing, ...more].filter(Boolean), typing: null });
  return (queue = queue.then(exchange));
}

function sendAfter(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(() => (queue = queue.then(exchange)), milliseconds);
}

async function exchange() {
  const { toml, shelf, size, edits } = draft.get();
  const { view: shown, error } = answer.get();
  const isShown = shown?.toml === toml && shown.shelf === shelf && shown.size === size;
  if (isShown && !edits.length && !error) return true;
  const view = await api("design", { toml, shelf, size, edits }).catch((error) => answer.set({ error }));
  if (!view) return (sendAfter(RETRY), false);
  await released();
  if (draft.get().toml !== toml) return exchange();
  if (view.toml !== toml) remember();
  draft.set({
    toml: view.toml,
    shelf: view.shelf,
    edits: draft.get().edits.filter((edit) => !edits.includes(edit)),
  });
  answer.set({ view, error: null });
  if (view.refused.length) toast({ message: view.refused.join("\n") });
  return !view.refused.length;
}

function remember() {
  const { toml, shelf } = draft.get();
  answer.set({ earlier: [...answer.get().earlier, { toml, shelf }].slice(-MOST_UNDONE) });
}

/** Design for a standing federation of `size` nodes, or with null for none. It does not end the typing. */
export function resize(size) {
  draft.set({ size });
  sendAfter(0);
}

/** Type in the TOML itself. */
export function write(toml) {
  if (draft.get().toml === answer.get().view?.toml) remember();
  draft.set({ toml });
  sendAfter(500);
}

/** Make `toml` the design, so that Undo brings back the one before. */
export async function adopt(toml) {
  await send();
  if (toml !== draft.get().toml) remember();
  draft.set({ toml, shelf: "", edits: [] });
  await send();
}

export async function undo() {
  await send();
  const { earlier } = answer.get();
  if (draft.get().edits.length) return draft.set({ edits: draft.get().edits.slice(0, -1) });
  draft.set(earlier.at(-1));
  answer.set({ earlier: earlier.slice(0, -1) });
  await send();
}

/** The TOML with every edit in it. It is an error if one could not be made. */
export async function settled() {
  if (await send()) return draft.get().toml;
  throw answer.get().error ?? new Error(answer.get().view.refused.join("\n"));
}

/** Call `action` with the design, if it has no fault. One that the action finds is shown at its field too. */
export async function withValid(action) {
  const toml = await settled();
  const { view } = answer.get();
  if (view.faults.length) throw new Error(`Mend the fault first. ${view.faults[0].reason}`);
  return action({ toml, size: view.size }).catch((error) => {
    const found = error.faults?.filter(({ key }) => key) ?? [];
    if (answer.get().view === view && found.length) answer.set({ view: { ...view, found } });
    throw error;
  });
}
