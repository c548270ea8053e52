// Tables, and the filter that narrows one.

import { html } from "./ui.js";

/** A region that may be larger than its card, and that the keyboard can scroll. */
export const Scrolling = ({ name, long, children }) => html`
  <div class=${long ? "scroll long" : "scroll"} tabindex="0" role="group" aria-label=${name}>${children}</div>
`;

export const Header = ({ names }) => html`
  <thead>
    <tr>
      ${names.map((name) => (name ? html`<th>${name}</th>` : html`<td />`))}
    </tr>
  </thead>
`;

export const Table = ({ header, rows }) => html`
  <table data-by=${header[0]}>
    <${Header} names=${header} />
    <tbody>
      ${rows.map(
        (row) => html`
          <tr>
            ${row.map((value) => html`<td class=${value?.length > 40 ? "sentence" : null}>${value}</td>`)}
          </tr>
        `,
      )}
    </tbody>
  </table>
`;

export const Filter = ({ name, text, onInput }) => html`
  <input
    type="search"
    placeholder="Filter"
    aria-label=${name}
    value=${text}
    onInput=${({ target }) => onInput(target.value)}
  />
`;

/** The `rows` that have each word of `filter` somewhere in their `texts(row)`. */
export function matching(rows, filter, texts) {
  const words = filter.toLowerCase().split(/\s+/);
  return rows.filter((row) => words.every((word) => texts(row).join(" ").toLowerCase().includes(word)));
}
