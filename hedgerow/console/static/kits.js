// The dialog for kits, which are of no use on other machines until they hold the right addresses.

import { download } from "./api.js";
import { draft, fieldOf, send, type, unsent, withValid } from "./draft.js";
import { Dialog, html } from "./ui.js";

const SERVER = { key: "network.server", label: "The server's address", example: "fl.example.org:9092" };
const PEERS = {
  key: "network.peers",
  label: "Each peer's address",
  example: 'node-0 = "a.example.org:9200", node-1 = "b.example.org:9200"',
};

export function KitsDialog({ view, onClose }) {
  const hasPeers = fieldOf(view, "federation.mode").value.includes("decentral");
  const { key, label, example } = hasPeers ? PEERS : SERVER;
  const address = unsent(draft.use(), key) ?? fieldOf(view, key).value;
  const provision = () => withValid((design) => download(`${view.stem}-kits.tar.gz`, "kits", design));
  return html`
    <${Dialog} title="Kits for real machines" verb="Download" action=${provision} onClose=${onClose}>
      <p>
        The archive has a folder for each machine, with its private key, and a README that says what to run
        there.
      </p>
      <p>${view.needs}</p>
      <div class="field">
        <label for="address">${label}</label>
        <input
          id="address"
          value=${address}
          placeholder=${example}
          spellcheck=${false}
          onInput=${({ target }) => type(key, target.value)}
          onBlur=${() => send()}
        />
        <p class="caption">Left empty, the kits work only on one machine.</p>
      </div>
    <//>
  `;
}
