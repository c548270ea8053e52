// The list of runs and sweeps, from which some are chosen to compare.

import { api, link, useFollowed } from "./api.js";
import { loadPlotly } from "./report.js";
import { store } from "./store.js";
import { Filter, Header, matching } from "./tables.js";
import { Button, count, Heading, html, Notice, Pill, Unanswered, when } from "./ui.js";

const selection = store({ filter: "", ticked: [] }, "selection");
let lastSeen; // so that Back finds the list as long as it was, and can scroll to the same place

const NO_RUNS = [
  "No runs yet. ",
  html`<a href="#design">Design the first one.</a>`,
];

const pause = ({ rows }) => (rows.some(({ status }) => status === "running") ? 1500 : 5000);

export function Runs() {
  const { view, error } = useFollowed(() => api("history"), pause, lastSeen);
  const { filter, ticked } = selection.use();
  if (!(lastSeen = view)) return html`<${Unanswered} error=${error} />`;
  if (view.rows.length) loadPlotly().catch(() => {}); // while the user chooses

  const texts = (row) => [row.title, row.name, row.about, row.defence, row.attack, row.status];
  const rows = matching(view.rows, filter, texts);
  const chosen = ticked.filter((name) => view.rows.some((row) => row.name === name));
  const toggle = (name) =>
    selection.set({
      ticked: chosen.includes(name) ? chosen.filter((each) => each !== name) : [...chosen, name],
    });
  return html`
    <${Heading} title="Runs" description="The runs and sweeps in ${view.folder}">
      <${Filter} name="Filter" text=${filter} onInput=${(filter) => selection.set({ filter })} />
      ${
        chosen.length > 0 &&
        html`<${Button} class="link" action=${() => selection.set({ ticked: [] })}>Untick all<//>`
      }
      <${Button}
        class="primary"
        disabled=${chosen.length < 2}
        action=${() => (location.hash = link("compare", ...chosen))}
      >
        ${chosen.length < 2 ? "Tick runs to compare" : `Compare ${chosen.length} runs`}
      <//>
    <//>
    <${Notice} text=${error?.message} />
    <section class="card">
      <table class="rows runs">
        <${Header} names=${["", "Run", "Defence", "Attack", "Score", "Status"]} />
        <tbody>
          ${rows.map(
            (row) => html`
              <${Row} key=${row.name} row=${row} ticked=${chosen.includes(row.name)} toggle=${toggle} />
            `,
          )}
        </tbody>
      </table>
      ${!rows.length && html`<p class="empty">${view.rows.length ? "No run matches." : NO_RUNS}</p>`}
    </section>
  `;
}

const Row = ({ row, ticked, toggle }) => html`
  <tr data-run=${row.name}>
    <td>
      ${
        row.defence &&
        html`
          <input
            type="checkbox"
            aria-label="Compare ${row.title}, ${row.name}"
            checked=${ticked}
            onChange=${() => toggle(row.name)}
          />
        `
      }
    </td>
    <td class="main">
      <a href=${link("run", row.name)}>${row.title}</a>
      <p class="caption">
        ${[row.about, row.place, row.began && when(row.began)].filter(Boolean).join(" · ")}
      </p>
    </td>
    <td>${row.defence}</td>
    <td data-label="attack">${row.attack}</td>
    <td>${row.score}</td>
    <td class="status">
      <${Pill} status=${row.status} />
      <span class="caption">
        ${row.done < row.total && ` ${count(row.done)} of ${count(row.total)}`}${row.failed > 0 && ` ${count(row.failed)} failed`}
      </span>
    </td>
  </tr>
`;
