// Submitting the design to the standing federation.

import { api } from "./api.js";
import { fieldOf, withValid } from "./draft.js";
import { count, Dialog, html } from "./ui.js";

/** Queue the design as a job, or with `axes` as a sweep, and show the queue. */
export async function submit(axes) {
  await withValid(({ toml }) => api("federation/submit", { toml, axes }));
  location.hash = "#federation";
}

/** Who would run the job. */
export function Members({ view }) {
  const stated = fieldOf(view, "federation.nodes").value;
  const [nodes, why] = stated ? [Number(stated), "as Nodes says"] : [view.size, "which is the whole federation"];
  return html`<p>${nodes && `It is for ${count(nodes)} nodes, node-0 to node-${nodes - 1}, ${why}.`}</p>`;
}

export const SubmitDialog = ({ view, onClose }) => html`
  <${Dialog}
    title="Submit ${view.title ? `“${view.title}”` : "this design"}?"
    verb="Submit the job"
    action=${() => submit()}
    onClose=${onClose}
  >
    <p>It joins the server's queue. Each device trains it on its own data, or says why it declines.</p>
    <${Members} view=${view} />
  <//>
`;
