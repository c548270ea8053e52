// The page of one run or sweep, which follows it while it goes, and the comparison of several runs.

import { api, download, link, query, repeat } from "./api.js";
import { adopt } from "./design.js";
import { button, fill, h, heading, pill } from "./dom.js";
import { drawing } from "./drawing.js";
import { cardsOf, facts, loadPlotly, showCards, table } from "./report.js";

const LIVE = ["running", "stopping"];
const TOP_ROW = ["graph", "accuracy", "loss"];
const MOST_IN_ROW = 16;

export async function run(page, [name], signal) {
  const [top, progress, notice] = [h("div"), h("div", { class: "progress" }), h("div")];
  const [figures, cards] = [h("dl", { class: "facts" }), h("div", { class: "cards" })];
  let version = "",
    controls = "",
    report,
    parts = [];

  async function refresh() {
    const view = await api(`results?${query([name], { seen: version })}`);
    if (signal.aborted) return 0;
    if (!report) fill(page, top, progress, notice, figures, cards);
    if (view.report) {
      ({ version, report } = view);
      parts = view.sweep ? [...cardsOf(report), cellsCard(view.cells)] : runCards(view);
      fill(figures, (view.done > 0 || view.sweep) && facts(report));
    }
    // Buttons are replaced only when they change, or one might vanish between a press and its release.
    if (controls !== (controls = [view.status, view.stoppable, view.resumable, view.total].join())) {
      fill(top, heading(report.title, report.description, actions(name, view, report, refresh)));
    }
    fill(progress, pill(view.status), h("progress", { value: view.done, max: view.total }), counted(view));
    fill(notice, view.status === "failed" && view.log && h("pre", { class: "notice" }, view.log));
    if (view.status === "running" && !view.done)
      fill(notice, h("p", { class: "empty" }, "Waiting for the first round…"));
    const log = view.log &&
      view.status !== "failed" && {
        key: "log",
        title: "Log",
        wide: true,
        folded: true,
        content: h("pre", {}, view.log),
      };
    const [charts, rest] = [parts.filter(isChart), parts.filter((card) => !isChart(card))];
    await showCards(cards, [...charts, view.resources, ...rest, log].filter(Boolean), signal);
    page.dataset.shown = version;
    return LIVE.includes(view.status) ? 600 : 3000;
  }

  loadPlotly();
  await repeat(signal, refresh);
}

const isChart = (card) => card.figure || card.key === "graph";

const counted = ({ done, total, sweep }) =>
  `${done.toLocaleString("en")} of ${total.toLocaleString("en")} ${sweep ? "cells" : "rounds"}`;

/** A small federation comes first, in one row with accuracy and loss. */
function runCards({ report, star }) {
  const cards = [...(star ? [starCard(star)] : []), ...cardsOf(report)];
  const top = TOP_ROW.flatMap((key) => cards.filter((card) => card.key === key));
  if (!star && !(top[0]?.figure.data.at(-1).text?.length <= MOST_IN_ROW)) return cards;
  for (const card of top) {
    const layout = card.figure?.layout ?? {};
    card.wide = false;
    layout.height = card.key === "graph" || star ? 350 : 368;
    if (card.key === "graph" && !star) layout.yaxis.range = [-1.45, 1.45]; // room for the names
  }
  return [...top, ...cards.filter((card) => !top.includes(card))];
}

function starCard(star) {
  const nodes = star.map(({ name, attack, rejected }) => ({
    role: "client",
    attacks: Boolean(attack),
    tag: attack,
    label: `${name}: rejected in ${Math.round(100 * rejected)}% of rounds`,
    dark: rejected > 0.6,
    colour: `color-mix(in srgb, var(--red) ${100 * rejected}%, var(--pale))`,
  }));
  const caption = "The redder a client, the more often it was rejected. Triangles attack.";
  return { key: "graph", title: "The federation", caption, content: drawing({ nodes, server: true }) };
}

function cellsCard(cells) {
  const rows = cells.map(({ name, title, accuracy }) => [
    h("a", { href: link("run", name) }, title),
    accuracy,
  ]);
  return { key: "cells", title: "Runs", wide: true, content: table(["Cell", "Accuracy"], rows) };
}

function actions(name, view, report, refresh) {
  const finished = view.status === "finished";
  const rounds = h("input", { type: "number", min: 1, value: 2 * view.total, "aria-label": "Rounds in all" });
  const order = (path, more) => () => api(path, { run: name, ...more?.() }).then(refresh);
  const copy = () => {
    adopt(report.settings);
    location.hash = "#design";
  };
  return [
    view.stoppable && view.status === "running" && button("Stop", order("stop"), { class: "danger" }),
    view.resumable && !finished && button("Resume", order("resume"), { class: "primary" }),
    view.resumable &&
      finished &&
      h(
        "span",
        { class: "joined" },
        button(
          "Go on to round",
          order("resume", () => ({ rounds: Number(rounds.value) })),
        ),
        rounds,
      ),
    report.settings && button("Edit a copy", copy),
    exports([name], name.split("/").at(-1).replace(/^\./, "attached-")),
  ];
}

const exports = (names, stem) =>
  Object.entries({ csv: "Export CSV", html: "Export report" }).map(([kind, label]) =>
    button(label, () => download(`${stem}.${kind}`, `export?${query(names, { kind })}`)),
  );

export async function compare(page, names, signal) {
  const [report] = await Promise.all([api(`comparison?${query(names)}`), loadPlotly()]);
  const cards = h("div", { class: "cards" });
  fill(page, heading(report.title, report.description, exports(names, "comparison")), cards);
  const parts = cardsOf(report).map((card) => ({ ...card, wide: card.key === "accuracy" }));
  const [first, ...charts] = parts.filter(isChart);
  await showCards(cards, [first, ...parts.filter((card) => !isChart(card)), ...charts], signal);
  page.dataset.shown = names.length;
}
