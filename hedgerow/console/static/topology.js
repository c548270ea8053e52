// The designer's drawing, and the tools that say what a click on it does.

import { fill, h, segments } from "./dom.js";
import { drawing, legend } from "./drawing.js";

const HINTS = {
  mark: "Click a node to make it attack, or to make it honest again.",
  link: "Click two nodes to link or unlink them, or a link to remove it.",
  role: "Click a node to give it the next role.",
};

export function topology(edit) {
  const element = h("section", { class: "card topology" });
  let view,
    tool = "mark 0",
    first = null;

  function draw() {
    if (!view.drawing) {
      fill(
        element,
        h("h2", {}, "Federation"),
        h("p", { class: "caption" }, "It is drawn once it has a valid mode, and at most 120 nodes."),
      );
      return;
    }
    const { server, nodes, links } = view.drawing;
    const attacks = view.form
      .filter(({ key }) => /^attack\.\d+$/.test(key))
      .map(({ fields }) => fields[0].value);
    const marks =
      attacks.length > 1
        ? attacks.map((name, number) => [`mark ${number}`, name])
        : [["mark 0", "Attackers"]];
    const tools = { ...Object.fromEntries(marks), ...(server ? {} : { link: "Links", role: "Roles" }) };
    if (!(tool in tools)) tool = "mark 0";
    const dots = nodes.map(({ name, role, attack }, index) => ({
      role,
      label: [name, role, attacks[attack]].filter(Boolean).join(", "),
      attacks: attack !== null,
      tag: attacks[attack] ?? (["client", "aggregator"].includes(role) ? "" : role),
      chosen: index === first,
    }));
    const roles = server ? ["client"] : ["aggregator", "trainer", "proxy", "idle"];
    const focused = element.querySelector("[data-node]:focus-visible")?.dataset.node;
    fill(
      element,
      h(
        "div",
        { class: "bar" },
        h("h2", {}, "Federation"),
        Object.keys(tools).length > 1 && segments(tools, tool, choose),
      ),
      h("p", { class: "caption" }, HINTS[tool.split(" ")[0]]),
      drawing({
        server,
        links,
        nodes: dots,
        onnode,
        onlink: tool === "link" && ((ends) => edit({ do: "link", ends })),
      }),
      legend(Object.fromEntries([...roles, "attacker"].map((role) => [role, role]))),
    );
    element.querySelector(`[data-node="${focused}"]`)?.focus();
  }

  function choose(chosen) {
    [tool, first] = [chosen, null];
    draw();
  }

  function onnode(node) {
    const [action, attack] = tool.split(" ");
    if (action !== "link") return edit({ do: action, node, attack: Number(attack ?? 0) });
    if (first !== null && first !== node) edit({ do: "link", ends: [first, node] });
    first = first === null ? node : null;
    draw();
  }

  const update = (latest) => {
    view = latest;
    draw();
  };
  return Object.assign(element, { update });
}
