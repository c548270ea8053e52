// The page of one run, sweep or job, and the comparison of several runs. Each follows its runs while they go.

import { api, download, link, query, useFollowed } from "./api.js";
import { absences, Clients } from "./clients.js";
import { Confirmation } from "./confirmation.js";
import { adopt } from "./draft.js";
import { ChartCard, Facts, Folded, loadPlotly, tableCard } from "./report.js";
import { Button, count, counted, Heading, html, Notice, Pill, Unanswered } from "./ui.js";
import { useMemo, useState } from "./vendor/hooks.js";

const MOST_IN_ROW = 16;

/** The console leaves out what has not changed since the version that the page has seen. */
function useResults(path, names) {
  loadPlotly().catch(() => {}); // while the console reads the record
  const ask = async (before) => ({
    ...before,
    ...(await api(`${path}?${query(names, { seen: before?.version ?? "" })}`)),
  });
  return useFollowed(ask, ({ live }) => (live ? 600 : 2000));
}

export const Run = ({ names: [name] }) =>
  html`<${Results} path="results" name=${name} Actions=${RunActions} />`;

/** A job on the standing federation's server. */
export const Job = ({ names: [id] }) =>
  html`<${Results} path="federation/job" name=${id} Actions=${JobActions} />`;

/** Copy an ended job into the runs folder, and show it. */
export async function openResults(job) {
  location.hash = link("run", (await api("federation/fetch", { job })).run);
}

function JobActions({ name, view, refresh }) {
  const [asking, setAsking] = useState(false);
  const job = { id: Number(name), title: view.title };
  const onClose = () => (setAsking(false), refresh());
  return html`
    ${
      view.live
        ? html`<${Button} class="danger" action=${() => setAsking(true)}>Cancel<//>`
        : html`<${Button} class="primary" action=${() => openResults(job.id)}>Results<//>`
    }
    ${asking && html`<${Confirmation} command="cancel" subject=${job} onClose=${onClose} />`}
  `;
}

function Results({ path, name, Actions }) {
  const { view, error, refresh } = useResults(path, [name]);
  if (!view) return html`<${Unanswered} error=${error} />`;
  const { report, status, done, total, failed, clients, missing, waiting } = view;
  const unit = view.sweep ? "cell" : "round";
  if (status === "waiting") {
    return html`
      <${Heading} title=${view.title} />
      <${Notice} kind="warning" text=${error?.message ?? view.about} />
    `;
  }
  const cells = view.cells?.map(({ name, title, score }) => [
    html`<a href=${link("run", name)}>${title}</a>`,
    score,
  ]);
  const warnings = [waiting && `The server is waiting: ${waiting}.`, missing && absences(missing)]
    .filter(Boolean)
    .join("\n");
  return html`
    <${Heading} title=${report.title} description=${report.description}>
      <${Actions} name=${name} view=${view} refresh=${refresh} />
    <//>
    <div class="progress">
      <${Pill} status=${error ? "unknown" : status} />
      <progress value=${done} max=${total} aria-label="Progress" />
      ${total > 0 && `${count(done)} of ${counted(total, unit)}${failed ? `, ${count(failed)} failed` : ""}`}
    </div>
    <${Notice} text=${error?.message} />
    <${Notice} text=${view.error} />
    <${Notice} kind="warning" text=${!error && warnings} />
    ${view.live && !done && !warnings && html`<p class="empty">Waiting for the first ${unit}…</p>`}
    ${done > 0 && html`<${Facts} facts=${report.facts} />`}
    <div class="cards">
      ${clients && html`<${Clients} clients=${clients} missing=${missing} stale=${error && view.live} />`}
      <${Charts} charts=${report.charts} afterClients=${Boolean(clients)} />
      ${view.resources && html`<${ChartCard} chart=${view.resources} />`}
      ${report.tables.map(tableCard)}
      ${cells?.length > 0 && tableCard({ title: "Runs", header: ["Cell", "Score"], rows: cells })}
      <${Folded} title="Scenario" text=${report.settings} />
      <${Folded} title="Log" text=${view.log} />
    </div>
  `;
}

/** A server's clients, or a small graph of peers, share the first row with the first two curves. */
function Charts({ charts, afterClients }) {
  return useMemo(() => {
    const graph = charts.find(({ key }) => key === "graph");
    const small = graph?.figure.data.at(-1).text?.length <= MOST_IN_ROW;
    const row = [
      ...(small ? [graph] : []),
      ...(small || afterClients ? charts.filter(({ wide }) => !wide).slice(0, 2) : []),
    ];
    const fitted = ({ figure, ...chart }) => {
      const room = chart.key === "graph" && {
        height: 340,
        yaxis: { ...figure.layout.yaxis, range: [-1.45, 1.45] },
      };
      return { ...chart, figure: { ...figure, layout: { ...figure.layout, height: 368, ...room } } };
    };
    return [
      ...row.map((chart) => html`<${ChartCard} key=${chart.key} chart=${fitted(chart)} width="third" />`),
      ...charts
        .filter((chart) => !row.includes(chart))
        .map((chart) => html`<${ChartCard} key=${chart.key} chart=${chart} />`),
    ];
  }, [charts]);
}

function RunActions({ name, view, refresh }) {
  const { status, done, total, report, resumable, sweep } = view;
  const [typed, setTyped] = useState();
  const rounds = typed ?? String(2 * total);
  const order = (path, more) => () => api(path, { run: name, ...more }).then(refresh);
  const copy = () => adopt(report.settings).then(() => (location.hash = "#design"));
  const short = resumable && status !== "finished";
  return html`
    ${view.stoppable && html`<${Button} class="danger" action=${order("stop")}>Stop<//>`}
    ${short && html`<${Button} class="primary" action=${order("resume")}>Resume<//>`}
    ${
      short &&
      !sweep &&
      done > 0 &&
      html`<${Button} action=${order("resume", { rounds: done })}>Finish at round ${count(done)}<//>`
    }
    ${
      resumable &&
      !short &&
      !sweep &&
      html`
        <span class="joined">
          <${Button} action=${order("resume", { rounds: Number(rounds) })}>Go on to round<//>
          <input
            type="number"
            min="1"
            aria-label="Rounds in all"
            value=${rounds}
            onInput=${({ target }) => setTyped(target.value)}
          />
        </span>
      `
    }
    ${report.settings && html`<${Button} action=${copy}>Edit a copy<//>`}
    <${Exports} names=${[name]} stem=${name.split("/").at(-1).replace(/^\./, "attached-")} />
  `;
}

function Exports({ names, stem }) {
  const exported = (kind, file) => () => download(file, `export?${query(names, { kind })}`);
  return html`
    <${Button} action=${exported("csv", `${stem}.csv`)}>Export CSV<//>
    ${
      names.length > 1 &&
      html`<${Button} action=${exported("rounds", `${stem}-rounds.csv`)}>Export rounds<//>`
    }
    <${Button} action=${exported("html", `${stem}.html`)}>Export report<//>
  `;
}

export function Comparison({ names }) {
  const { view, error } = useResults("comparison", names);
  if (!view) return html`<${Unanswered} error=${error} />`;
  const { title, description, charts, tables } = view.report;
  const cards = (byNode) =>
    tables
      .filter(({ header }) => (header[0] === "Node") === byNode)
      .map((table) => tableCard({ ...table, narrow: byNode && names.length < 4 }));
  const [first, ...others] = charts.map((chart) => html`<${ChartCard} key=${chart.key} chart=${chart} />`);
  return html`
    <${Heading} title=${title} description=${description}><${Exports} names=${names} stem="comparison" /><//>
    <${Notice} text=${error?.message} />
    <div class="cards">${first} ${cards(false)} ${others}</div>
    <div class="cards">${cards(true)}</div>
  `;
}
