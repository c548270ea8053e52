// The dialogs that an operator's command passes through, each of which names its node or its job.

import { api } from "./api.js";
import { Dialog, html } from "./ui.js";
import { useState } from "./vendor/hooks.js";

/** What each command asks before it is sent. */
const QUESTIONS = {
  quarantine: ({ name }) => ({
    title: `Quarantine ${name}?`,
    verb: `Quarantine ${name}`,
    text: `${name} stays connected, but is no longer sent the model. You can lift this at any time.`,
    danger: true,
  }),
  lift: ({ name }) => ({
    title: `Lift the quarantine of ${name}?`,
    verb: `Let ${name} back in`,
    text: `${name} is sent the model again.`,
  }),
  vouch: ({ name }) => ({
    title: `Vouch for ${name}?`,
    verb: `Vouch for ${name}`,
    text: `From the next round on, Sieve keeps ${name} in the main model, however much it differs, and so no longer protects you from what it sends. Other rules ignore this. You can undo it at any time.`,
  }),
  unvouch: ({ name }) => ({
    title: `Stop vouching for ${name}?`,
    verb: `Stop vouching for ${name}`,
    text: `${name} is judged like any other node again, unless a job lists it in defence.trusted.`,
  }),
  revoke: ({ name }) => ({
    title: `Revoke ${name}?`,
    verb: `Revoke ${name}`,
    text: `Every certificate that ${name} has been given is refused from now on. This cannot be undone.`,
    danger: true,
  }),
  cancel: ({ id, title }) => ({
    title: `Cancel job ${id}${title && `, ${title}`}?`,
    verb: `Cancel job ${id}`,
    text: "It leaves the queue, or stops if it is running. The rounds that it has completed are kept.",
    danger: true,
  }),
};

/** `subject` is a node, with its `name`, or a job, with its `id` and `title`. */
export function Confirmation({ command, subject, onClose }) {
  const { text, ...question } = QUESTIONS[command](subject);
  const action = () => api(`federation/${command}`, { node: subject.name, job: subject.id });
  return html`<${Dialog} ...${question} action=${action} onClose=${onClose}><p>${text}</p><//>`;
}

/** Asks first, and then shows the token, which is not kept. */
export function Invitation({ name, onClose }) {
  const [made, setMade] = useState(null);
  const invite = async () => setMade(await api("federation/invite", { node: name }));
  if (!made) {
    return html`
      <${Dialog}
        key="asking"
        title="Invite ${name}?"
        verb="Invite ${name}"
        action=${invite}
        stays
        onClose=${onClose}
      >
        <p>This makes a token with which one device can join as ${name}, once.</p>
      <//>
    `;
  }
  return html`
    <${Dialog} key="made" title="The invitation for ${name}" onClose=${onClose}>
      <p>Run this on the device within ${made.hours} hours. Add --data PATH if its data is elsewhere.</p>
      <p>Whoever holds the token can join, so send it privately.</p>
      <textarea
        class="token"
        readonly
        aria-label="The command that joins"
        value=${made.command}
        onFocus=${({ target }) => target.select()}
      />
    <//>
  `;
}
