// The window on a standing federation: its queue and its devices, with the operator's commands.

import { api, link, useFollowed } from "./api.js";
import { Confirmation, Invitation } from "./confirmation.js";
import { Facts } from "./report.js";
import { openResults } from "./results.js";
import { Filter, Header, matching } from "./tables.js";
import { Button, count, Heading, html, Notice, Pill, Segments, Unanswered, when } from "./ui.js";
import { useState } from "./vendor/hooks.js";

const OPEN = ["queued", "running"];
const MOST_ENDED = 5;
const LISTS = { all: "All", troubled: "Need attention" };

export function Federation() {
  const { view, error, refresh } = useFollowed(
    () => api("federation"),
    () => 1000,
  );
  const [asking, setAsking] = useState(null);
  const [filter, setFilter] = useState("");
  const [only, setOnly] = useState("all");
  if (!view) return html`<${Unanswered} error=${error} />`;

  // Without an answer, nothing that the server last said is known to hold.
  const stale = Boolean(error || view.lost);
  const onClose = () => (setAsking(null), refresh());
  const confirm = (command, subject) => () =>
    setAsking(html`<${Confirmation} command=${command} subject=${subject} onClose=${onClose} />`);
  async function invite() {
    const { node } = await api("federation/next");
    setAsking(html`<${Invitation} name=${node} onClose=${onClose} />`);
  }
  const listed = view.nodes.filter(({ troubled }) => troubled || only === "all");
  const nodes = matching(listed, filter, (node) => [node.name, node.state, ...node.flags, node.verdict]);
  return html`
    <${Heading} title="Federation" description="The server at ${view.server}">
      <${Button} action=${invite}>Invite a node<//>
      <a class="button primary" href="#design">Design a job</a>
    <//>
    <${Notice}
      text=${error?.message ?? (view.lost && `The server has not answered since ${when(view.lost.since)}: ${view.lost.why}`)}
    />
    <${Notice} kind="warning" text=${!stale && view.waiting && `The server is waiting: ${view.waiting}`} />
    ${!stale && html`<${Facts} facts=${view.facts} />`}
    <div class="cards">
      <${Queue} jobs=${view.jobs} stale=${stale} confirm=${confirm} />
      <section class="card wide">
        <div class="bar">
          <h2>Devices</h2>
          <div class="actions">
            <${Segments} name="Devices listed" labels=${LISTS} chosen=${only} choose=${setOnly} />
            <${Filter} name="Filter the devices" text=${filter} onInput=${setFilter} />
          </div>
        </div>
        <table class="rows">
          <${Header} names=${["Node", "State", "Rounds", "Device", "Certificate", "Commands"]} />
          <tbody>
            ${nodes.map(
              (node) => html`<${Device} key=${node.name} node=${node} stale=${stale} confirm=${confirm} />`,
            )}
          </tbody>
        </table>
        ${!nodes.length && view.nodes.length > 0 && html`<p class="empty">No device matches.</p>`}
      </section>
    </div>
    ${asking}
  `;
}

/** The jobs that are running or waiting, in order, and then those that ended last. */
function Queue({ jobs, stale, confirm }) {
  const [all, setAll] = useState(false);
  const ended = jobs.filter(({ status }) => !OPEN.includes(status)).reverse();
  const shown = [
    ...jobs.filter(({ status }) => OPEN.includes(status)),
    ...ended.slice(0, all ? Infinity : MOST_ENDED),
  ];
  return html`
    <section class="card wide">
      <div class="bar">
        <h2>Queue</h2>
        ${
          ended.length > MOST_ENDED &&
          html`
            <${Button} class="link" action=${() => setAll(!all)}>
              ${all ? "Show fewer" : `Show all ${count(jobs.length)}`}
            <//>
          `
        }
      </div>
      ${
        jobs.length
          ? html`
              <table class="rows">
                <${Header} names=${["Job", "Status", "Commands"]} />
                <tbody>
                  ${shown.map(
                    (job) => html`<${Job} key=${job.id} job=${job} stale=${stale} confirm=${confirm} />`,
                  )}
                </tbody>
              </table>
            `
          : html`<p class="caption">No job has been submitted.</p>`
      }
    </section>
  `;
}

function Job({ job, stale, confirm }) {
  const open = OPEN.includes(job.status);
  return html`
    <tr data-job=${job.id}>
      <td class="main">
        <b>${job.id}. ${job.title || "Untitled"}</b>
        <p class="caption">Submitted ${when(job.submitted)}${job.ended && `, ended ${when(job.ended)}`}</p>
        <p class="fault">${job.error}</p>
      </td>
      <td class="status">
        <${Pill} status=${stale && open ? "unknown" : job.status} />
        <span class="caption">
          ${job.rounds && ` round ${count(job.round)} of ${count(job.rounds)}`}${job.run && job.runs > 1 && `, run ${job.run} of ${job.runs}`}
        </span>
      </td>
      <td class="commands">
        ${
          job.status === "running" &&
          job.runs === 1 &&
          html`<a class="link" aria-label="Watch job ${job.id}" href=${link("job", job.id)}>Watch</a>`
        }
        ${
          open
            ? html`
                <${Button} class="link" aria-label="Cancel job ${job.id}" action=${confirm("cancel", job)}>
                  Cancel
                <//>
              `
            : html`
                <${Button} class="link" aria-label="Results of job ${job.id}" action=${() => openResults(job.id)}>
                  Results
                <//>
              `
        }
      </td>
    </tr>
  `;
}

function Device({ node, stale, confirm }) {
  const toggles = [
    node.trusted ? ["unvouch", "Stop vouching"] : ["vouch", "Vouch"],
    node.quarantined ? ["lift", "Lift quarantine"] : ["quarantine", "Quarantine"],
  ];
  return html`
    <tr data-device=${node.name}>
      <td class="name"><b>${node.name}</b></td>
      <td class="status">
        <${Pill} status=${stale && node.state !== "revoked" ? "unknown" : node.state} />
        <p class="caption">${!stale && node.since && `since ${when(node.since)}`}</p>
      </td>
      <td class="main">
        ${!stale && node.flags.map((flag) => html`<${Pill} key=${flag} status=${flag} />`)} ${node.rounds}
        <p class="fault">${node.verdict}</p>
      </td>
      <td class="caption">${node.device}</td>
      <td class="caption" data-label="certificate">
        ${node.expires && `until ${new Date(1000 * node.expires).toLocaleDateString(undefined, { dateStyle: "medium" })}`}
      </td>
      <td class="commands">
        ${
          node.state !== "revoked" &&
          html`
            ${toggles.map(
              ([command, label]) => html`
                <${Button} class="link" aria-label="${label}: ${node.name}" action=${confirm(command, node)}>
                  ${label}
                <//>
              `,
            )}
            <${Button} class="link fault" aria-label="Revoke: ${node.name}" action=${confirm("revoke", node)}>
              Revoke
            <//>
          `
        }
      </td>
    </tr>
  `;
}
