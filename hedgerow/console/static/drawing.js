// A federation on a circle, with the report's shapes: a triangle attacks, a square is a proxy.

import { h, svg } from "./dom.js";

const RADIUS = 168;

/** Each node has a `label`, and perhaps a `role`, `attacks`, `tag`, `colour`, `dark` and `chosen`.
 *  `links` are pairs of indices; around a server there are none. */
export function drawing({ nodes, links = [], server, onnode, onlink }) {
  const places = nodes.map((_, index) => {
    const angle = (2 * Math.PI * index) / nodes.length;
    return [RADIUS * Math.sin(angle), -RADIUS * Math.cos(angle)];
  });
  const size = Math.min(18, (2.5 * RADIUS) / nodes.length);
  const pairs = new Set(links.map(String));
  const lines = links.map(([a, b]) => {
    const oneWay = !pairs.has(`${b},${a}`);
    return (
      (oneWay || a < b) && line(places[a], places[b], oneWay, onlink && (() => onlink([a, b])), `${a}-${b}`)
    );
  });
  const hub = [
    places.map((place) => line([0, 0], place)),
    svg("rect", { class: "server", x: -34, y: -17, width: 68, height: 34, rx: 9 }),
    svg("text", { class: "inverse", "font-size": 14 }, "server"),
  ];
  const dots = nodes.map((node, index) => dot(node, index, places[index], size, onnode));
  const dense = links.length > 400 || nodes.length > 60;
  return svg(
    "svg",
    { class: dense ? "drawing dense" : "drawing", viewBox: "-216 -212 432 424" },
    server && hub,
    lines,
    dots,
  );
}

function line([x1, y1], [x2, y2], oneWay, onclick, name) {
  const turn = `translate(${(x1 + x2) / 2} ${(y1 + y2) / 2}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
  return svg(
    "g",
    { class: "edge", "data-link": name, ...(onclick && { onclick, role: "button" }) },
    svg("line", { x1, y1, x2, y2 }),
    oneWay && svg("path", { d: "M6 0-5 5V-5z", transform: turn }),
    onclick && svg("line", { class: "target", x1, y1, x2, y2 }),
  );
}

function shape({ attacks, role }, size) {
  if (attacks) return svg("path", { d: `M0 ${-1.3 * size}L${1.2 * size} ${0.8 * size}H${-1.2 * size}z` });
  if (role !== "proxy") return svg("circle", { r: size });
  return svg("rect", { x: -0.9 * size, y: -0.9 * size, width: 1.8 * size, height: 1.8 * size, rx: size / 5 });
}

function dot(node, index, [x, y], size, onnode) {
  const outline = shape(node, size);
  if (node.colour) outline.style.fill = node.colour;
  const actions = onnode && {
    role: "button",
    tabindex: 0,
    "aria-pressed": String(Boolean(node.chosen)),
    onclick: () => onnode(index),
    onkeydown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), onnode(index)),
  };
  return svg(
    "g",
    {
      class: node.attacks ? "node attacker" : "node",
      "data-node": index,
      "data-role": node.role,
      transform: `translate(${x} ${y})`,
      ...actions,
    },
    svg("title", {}, node.label),
    outline,
    size > 9 && svg("text", { "font-size": 0.72 * size, class: node.dark && "inverse" }, String(index)),
    size > 12 && node.tag && svg("text", { class: "tag", y: y < -1 ? -size - 15 : size + 13 }, node.tag),
  );
}

/** Under a drawing, what its shapes mean. `meanings` maps a role, or "attacker", to its words. */
export function legend(meanings) {
  const entries = Object.entries(meanings).map(([role, words]) => {
    const attacks = role === "attacker";
    const sample = svg(
      "g",
      { class: attacks ? "node attacker" : "node", "data-role": role },
      shape({ role, attacks }, 6),
    );
    return h("span", {}, svg("svg", { viewBox: "-9 -9 18 18" }, sample), words);
  });
  return h("p", { class: "legend caption" }, entries);
}
