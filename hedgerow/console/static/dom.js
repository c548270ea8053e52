// Building elements. Text only ever enters the page as text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(SVG, tag), attributes, children);

export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** Show `items` in `parent`, keeping the element of each `key` that stays, and so its focus and its state.
 *  `create` returns an element with an `update(item)` method. */
export function reconcile(parent, items, create) {
  const keys = new Set(items.map((item) => item.key));
  for (const child of [...parent.children]) if (!keys.has(child.key)) child.remove();
  const kept = new Map([...parent.children].map((child) => [child.key, child]));
  const elements = items.map((item) => kept.get(item.key) ?? Object.assign(create(item), { key: item.key }));
  elements.forEach((element, place) => {
    if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place] ?? null);
  });
  return Promise.all(elements.map((element, place) => element.update(items[place])));
}

/** A button that is busy until `action` ends, and shows its error. */
export function button(label, action, attributes = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await Promise.resolve().then(action).catch(toast);
    element.ariaBusy = null;
  };
  const element = h("button", { type: "button", ...attributes, onclick }, label);
  return element;
}

/** One choice among `labels`, which maps each value to its label. */
export function segments(labels, chosen, choose) {
  const buttons = Object.entries(labels).map(([value, label]) =>
    button(label, () => choose(value), { "aria-pressed": String(value === chosen) }),
  );
  return h("div", { class: "segments", role: "group" }, buttons);
}

export const pill = (status) => h("span", { class: "pill", "data-status": status }, status);

export function heading(title, description, ...actions) {
  document.title = `${title} · Hedgerow`;
  const words = h(
    "div",
    {},
    h("h1", {}, title),
    description && h("p", { class: "description" }, description),
  );
  return h("header", { class: "heading" }, words, h("div", { class: "actions" }, actions));
}

let toastTimer;

export function toast(error) {
  const element = document.querySelector(".toast");
  element.textContent = error.message;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 8000);
}
