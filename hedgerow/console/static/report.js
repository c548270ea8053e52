// A report's facts, charts and tables, drawn as in its offline page and kept up to date in place.

import { fill, h, reconcile } from "./dom.js";

let loading;

export const loadPlotly = () =>
  (loading ??= new Promise((onload, onerror) =>
    document.head.append(h("script", { src: "/plotly.js", onload, onerror })),
  ));

export const facts = (report) =>
  Object.entries(report.facts).map(([name, text]) =>
    h("div", { "data-fact": name }, h("dt", {}, name), h("dd", {}, text)),
  );

/** The cards of a report, in order. Besides a chart, a card may hold any `content`. */
export function cardsOf(report) {
  const tables = report.tables.map(({ title, header, rows }) => ({
    key: title,
    title,
    wide: true,
    content: table(header, rows),
  }));
  const settings = report.settings && {
    key: "scenario",
    title: "Scenario",
    wide: true,
    folded: true,
    content: h("pre", {}, report.settings),
  };
  return [...report.charts, ...tables, settings].filter(Boolean);
}

export const table = (header, rows) =>
  h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        header.map((name) => h("th", {}, name)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row) =>
        h(
          "tr",
          {},
          row.map((value) => h("td", {}, value)),
        ),
      ),
    ),
  );

export async function showCards(parent, cards, signal) {
  if (cards.some(({ figure }) => figure)) await loadPlotly();
  if (!signal.aborted) await reconcile(parent, cards, (card) => cardElement(card, signal));
}

function cardElement({ key, wide, folded, figure }, signal) {
  const [title, caption] = [h(folded ? "summary" : "h2"), h("p", { class: "caption" })];
  const body = h("div", { class: figure ? "plot" : "scroll" });
  const element = h(
    folded ? "details" : "section",
    { class: wide ? "card wide" : "card", "data-chart": key },
    title,
    caption,
    figure ? h("div", { class: "sideways" }, body) : body,
  );
  const columns = figure?.layout.xaxis.tickvals?.length ?? 0;
  if (wide) body.style.minWidth = `${Math.min(34 * columns, 1000)}px`; // so that each column's label has room
  let shown;
  const update = (card) => {
    if (card === shown) return null;
    [shown, title.textContent, caption.textContent] = [card, card.title, card.caption];
    if (!card.figure) return fill(body, card.content);
    return Plotly.react(body, { ...card.figure, config: { displayModeBar: false } });
  };
  if (figure) {
    // A card also changes width when another joins its row.
    const watcher = new ResizeObserver(() => {
      const drawn = body.querySelector(".main-svg");
      if (drawn && body.isConnected && Math.abs(drawn.clientWidth - body.clientWidth) > 1)
        Plotly.relayout(body, { width: body.clientWidth });
    });
    watcher.observe(body);
    signal.addEventListener("abort", () => (watcher.disconnect(), Plotly.purge(body)));
  }
  return Object.assign(element, { update });
}
