// Kits are of no use on other machines until they hold the right addresses, so these are asked for first.

import { button, h } from "./dom.js";

const SERVER = { key: "network.server", label: "The server's address", example: "fl.example.org:9092" };
const PEERS = {
  key: "network.peers",
  label: "Each peer's address",
  example: 'node-0 = "a.example.org:9200", node-1 = "b.example.org:9200"',
};

export function askForAddresses(page, view, provision) {
  const fields = new Map(view.form.flatMap((group) => group.fields).map((field) => [field.key, field]));
  const { key, label, example } = fields.get("federation.mode").value.includes("decentral") ? PEERS : SERVER;
  const address = h("input", {
    id: "address",
    value: fields.get(key).value,
    placeholder: example,
    spellcheck: "false",
  });
  const close = () => dialog.close();
  const dialog = h(
    "dialog",
    { onclose: () => dialog.remove() },
    h("h2", {}, "Kits for real machines"),
    h(
      "p",
      {},
      "The archive has a folder for each machine, with its private key, and a README that says what to run there.",
    ),
    h(
      "div",
      { class: "field" },
      h("label", { for: "address" }, label),
      address,
      h("p", { class: "caption" }, "Left empty, the kits work only on one machine."),
    ),
    h(
      "div",
      { class: "actions" },
      button("Cancel", close),
      button("Download", () => provision(key, address.value).finally(close), { class: "primary" }),
    ),
  );
  page.append(dialog);
  dialog.showModal();
}
