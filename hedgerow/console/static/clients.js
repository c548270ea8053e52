// A server's clients on the page of a run or a job: who takes no part, and how each has been judged.

import { Drawing, Legend } from "./drawing.js";
import { Card } from "./report.js";
import { count, counted, html, when } from "./ui.js";

const MOST_NAMED = 8;

/** What a node that takes no part has done since some time. */
const ABSENCES = {
  away: "has been away",
  late: "is connected, but has been late",
  loading: "has been loading its data",
  declined: "has declined the job",
  quarantined: "has been quarantined",
};

const absence = ({ state, since, reason }) =>
  `${ABSENCES[state]} since ${when(since)}${reason && `: ${reason}`}`;

/** In words, why each of the `missing` nodes takes no part. The latest news is first, and so is never cut. */
export function absences(missing) {
  const lines = Object.entries(missing)
    .sort(([, a], [, b]) => Math.round(b.since) - Math.round(a.since))
    .map(([name, each]) => `${name} ${absence(each)}.`);
  if (lines.length > MOST_NAMED)
    lines.splice(MOST_NAMED, Infinity, `${count(lines.length - MOST_NAMED)} more take no part.`);
  return lines.join("\n");
}

/** Why a client takes no part, in a word and in full. Unless the server says who is `missing`, only the last
 *  round tells. */
function stateOf({ name, busy, silent }, missing, stale) {
  if (stale) return ["unknown", "may have left"];
  if (missing) return name in missing ? [missing[name].state, absence(missing[name])] : [];
  if (busy) return ["late", "was still training in the last round"];
  return silent ? ["away", "gave no update in the last round"] : [];
}

/** It is `stale` while the run may be going on, and the page has no news of it. */
export function Clients({ clients, missing, stale }) {
  const nodes = clients.map((client) => {
    const { name, attack, judged, rejected, apart } = client;
    const [state, why] = stateOf(client, missing, stale);
    const [red, amber] = [rejected, apart].map((rounds) => (100 * rounds) / (judged || 1));
    const rounds = `the ${counted(judged, "round")} in which it was judged`;
    const fates = `rejected in ${Math.round(red)}%${apart ? ` and set apart in ${Math.round(amber)}%` : ""}`;
    const kept = `color-mix(in srgb, var(--amber) ${(100 * amber) / (100 - red || 1)}%, var(--pale))`;
    return {
      role: state ?? "client",
      number: name.split("-")[1],
      attacks: Boolean(attack),
      tag: [attack, state].filter(Boolean).join(", "),
      label: `${name}: ${[why, judged ? `${fates} of ${rounds}` : "not judged yet"].filter(Boolean).join("; ")}`,
      dark: !state && red > 60,
      colour: state ? null : `color-mix(in srgb, var(--red) ${red}%, ${kept})`,
    };
  });
  const roles = new Set(nodes.flatMap(({ role, attacks }) => (attacks ? [role, "attacker"] : role)));
  const amber = clients.some(({ apart }) => apart) ? " Amber is set apart." : "";
  return html`
    <${Card}
      name="graph"
      title="The federation"
      caption="The redder a client, the more often it was rejected.${amber}"
      width="third"
    >
      <${Drawing} nodes=${nodes} server />
      <${Legend} roles=${[...roles]} />
    <//>
  `;
}
