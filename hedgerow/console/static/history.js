// The list of runs and sweeps, from which some are chosen to compare.

import { api, link, repeat } from "./api.js";
import { button, fill, h, heading, pill, reconcile } from "./dom.js";
import { loadPlotly } from "./report.js";

const COLUMNS = ["Run", "Defence", "Attack", "Accuracy", "Status"];
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export async function runs(page, _, signal) {
  const chosen = new Set();
  let rows = [];

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const text = (row) =>
      [row.title, row.name, row.about, row.defence, row.attack, row.status].join(" ").toLowerCase();
    const matching = rows.filter((row) => words.every((word) => text(row).includes(word)));
    reconcile(
      body,
      matching.map((row) => ({ key: row.name, ...row })),
      (row) => rowElement(row, choose, chosen),
    );
    compare.disabled = chosen.size < 2;
    compare.textContent = chosen.size < 2 ? "Tick runs to compare" : `Compare ${chosen.size} runs`;
    empty.hidden = matching.length > 0;
    fill(
      empty,
      rows.length
        ? "No run matches."
        : ["No runs yet. ", h("a", { href: "#design" }, "Design the first one.")],
    );
  }

  function choose(name, wanted) {
    if (wanted) chosen.add(name);
    else chosen.delete(name);
    show();
  }

  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: show });
  const compare = button("", () => (location.hash = link("compare", ...chosen)), { class: "primary" });
  const [body, empty] = [h("tbody"), h("p", { class: "empty" })];
  const header = h(
    "thead",
    {},
    h(
      "tr",
      {},
      h("th"),
      COLUMNS.map((name) => h("th", {}, name)),
    ),
  );

  await repeat(signal, async () => {
    const history = await api("history");
    if (signal.aborted) return 0;
    if (!page.hasChildNodes()) {
      const list = h("section", { class: "card" }, h("table", { class: "runs" }, header, body), empty);
      fill(page, heading("Runs", `The runs and sweeps in ${history.folder}`, filter, compare), list);
    }
    rows = history.rows;
    show();
    if (rows.length) loadPlotly(); // while the user chooses
    return rows.some(({ status }) => status === "running") ? 1500 : 5000;
  });
}

function rowElement({ name, sweep, status }, choose, chosen) {
  const tick = h("input", {
    type: "checkbox",
    checked: chosen.has(name),
    onchange: () => choose(name, tick.checked),
  });
  const [title, about] = [h("a", { href: link("run", name) }), h("p", { class: "caption" })];
  const cells = COLUMNS.slice(1).map((column) => h("td", { "data-column": column }));
  const element = h(
    "tr",
    { "data-run": name },
    h("td", {}, !sweep && status !== "damaged" && tick),
    h("td", {}, title, about),
    cells,
  );
  let shown;
  const update = (row) => {
    if (shown === (shown = JSON.stringify(row))) return;
    [title.textContent, tick.ariaLabel] = [row.title, `Compare ${row.title}`];
    about.textContent = [row.about, row.changed && WHEN.format(1000 * row.changed)]
      .filter(Boolean)
      .join(" · ");
    const part = row.done < row.total && h("span", { class: "caption" }, ` ${row.done} of ${row.total}`);
    [row.defence, row.attack, row.accuracy, [pill(row.status), part]].forEach((content, place) =>
      fill(cells[place], content),
    );
  };
  return Object.assign(element, { update });
}
