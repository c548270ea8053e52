// The form. The console sends its groups and fields; `edit` sends back what the user did.

import { button, fill, h, reconcile } from "./dom.js";

const MEMBER = /^(attack|defence\.pre)\.(\d+)$/;
const NOUNS = { "": "run", attack: "attack", "defence.pre": "pre-aggregator" };

export function showForm(parent, groups, expert, edit) {
  const shown = groups
    .map((group) => ({ ...group, expert, fields: group.fields.filter((field) => expert || field.simple) }))
    .filter((group) => group.fields.length || group.fault);
  const lastDefence = shown.findLastIndex(({ key }) => key.startsWith("defence") || MEMBER.test(key));
  shown.splice(lastDefence + 1, 0, { key: "+" });
  parent.classList.toggle("expert", expert);
  reconcile(parent, shown, (group) => (group.key === "+" ? adders(edit) : groupElement(group, edit)));
}

function adders(edit) {
  const add = (key) =>
    button(`Add ${key === "attack" ? "an" : "a"} ${NOUNS[key]}`, () => edit({ do: "resize", key }));
  const buttons = h("div", { class: "actions" }, add("attack"), add("defence.pre"));
  return Object.assign(h("div", { class: "group adders" }, h("div"), buttons), { update() {} });
}

function groupElement({ key, about }, edit) {
  const [, list, number] = key.match(MEMBER) ?? [];
  const remove =
    list && button("Remove", () => edit({ do: "resize", key: list, remove: +number }), { class: "link" });
  const [caption, fault, fields] = [
    h("p", { class: "caption" }, about),
    faultElement(),
    h("div", { class: "fields" }),
  ];
  const title = h("div", {}, h("h2", {}, NOUNS[list ?? key] ?? key), caption, remove);
  const update = (group) => {
    caption.hidden = !group.expert;
    fault.textContent = group.fault;
    // Choosing a rule or an attack may put an option of another kind under the same key.
    const items = group.fields.map((field) => ({
      key: [field.key, field.closed, field.choices].join(),
      field,
      group,
    }));
    reconcile(fields, items, ({ field }) => fieldElement(field, edit));
  };
  return Object.assign(
    h("section", { class: "group", "data-group": key }, title, h("div", {}, fault, fields)),
    { update },
  );
}

const faultElement = (id) => h("p", { class: "fault", role: "alert", id });

function fieldElement({ key, label, closed, choices }, edit) {
  const suggestions =
    !closed && choices.length > 0 && h("datalist", { id: `${key}:choices` }, choices.map(option));
  const control = h(closed ? "select" : key === "description" ? "textarea" : "input", {
    id: key,
    list: suggestions && suggestions.id,
    "aria-describedby": `${key}:fault ${key}:help`,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    oninput: () => (unsent = true),
    onchange: async () => {
      const text = control.value;
      await edit({ do: "set", key, text }, () => (unsent = control.value !== text));
    },
  });
  let unsent = false;
  const [note, fault, help] = [
    h("p", { class: "note" }),
    faultElement(`${key}:fault`),
    h("p", { class: "caption", id: `${key}:help` }),
  ];
  const element = h(
    "div",
    { class: "field", "data-field": key },
    h("label", { for: key }, label),
    control,
    suggestions,
    note,
    fault,
    help,
  );
  const update = ({ field, group }) => {
    if (!unsent) showValue(control, field);
    control.ariaInvalid = field.fault ? "true" : null;
    [note.textContent, fault.textContent, help.textContent, control.title] = [
      field.note,
      field.fault,
      field.help,
      field.help,
    ];
    const describesChoice = key === "defence.rule" || (key.endsWith(".name") && closed);
    help.hidden = !group.expert && !describesChoice;
    element.classList.toggle(
      "long",
      describesChoice || key === "description" || field.value.length > 28 || field.fault?.length > 70,
    );
  };
  return Object.assign(element, { update });
}

const option = (value) => h("option", { value }, value);

function showValue(control, field) {
  if (!field.closed) {
    control.placeholder = field.optional && !field.default ? "default" : field.default;
    control.value = field.value;
    return;
  }
  const value = field.value || (field.optional ? "" : field.default);
  const unset =
    field.optional && h("option", { value: "" }, field.default ? `${field.default} (default)` : "default");
  fill(control, unset, [...new Set([...field.choices, value])].filter(Boolean).map(option));
  control.value = value;
}
