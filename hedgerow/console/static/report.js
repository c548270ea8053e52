// A report's facts, charts and tables, drawn as in its offline page and kept up to date in place.

import { sleep } from "./api.js";
import { Scrolling, Table } from "./tables.js";
import { count, html, toast } from "./ui.js";
import { useEffect, useMemo, useRef, useState } from "./vendor/hooks.js";

const MOST_UNSCROLLED = 20;
const SETTLING = 3000; // milliseconds

let loading;
let turn = Promise.resolve();

export const loadPlotly = () =>
  (loading ??= new Promise((onload, fail) => {
    const onerror = () => ((loading = null), fail(new Error("The charts could not be loaded.")));
    document.head.append(
      Object.assign(document.createElement("script"), { src: "/plotly.js", onload, onerror }),
    );
  }));

export const Facts = ({ facts }) => html`
  <dl class="facts">
    ${Object.entries(facts).map(
      ([name, text]) => html`
        <div key=${name} data-fact=${name}>
          <dt>${name}</dt>
          <dd>${text}</dd>
        </div>
      `,
    )}
  </dl>
`;

/** `width` is "wide", "third" or by default half. */
export const Card = ({ name, title, caption, width = "", children }) => html`
  <section class="card ${width}" data-chart=${name}>
    <h2>${title}</h2>
    <p class="caption">${caption}</p>
    ${children}
  </section>
`;

/** A long list of nodes or cells scrolls within its card, or it would push all else pages down. */
export function tableCard({ title, header, rows, narrow }) {
  const long = Boolean(header[0]) && rows.length > MOST_UNSCROLLED;
  return html`
    <${Card}
      key=${title}
      name=${title}
      title=${title}
      caption=${long && `Scroll for all ${count(rows.length)} rows.`}
      width=${narrow ? "third" : "wide"}
    >
      <${Scrolling} name=${title} long=${long}><${Table} header=${header} rows=${rows} /><//>
    <//>
  `;
}

export const Folded = ({ title, text }) =>
  text &&
  html`
    <details class="card wide">
      <summary>${title}</summary>
      <${Scrolling} name=${title}><pre>${text}</pre><//>
    </details>
  `;

export function ChartCard({ chart: { key, title, caption, figure, wide }, width = wide ? "wide" : "" }) {
  return html`
    <${Card} name=${key} title=${title} caption=${caption} width=${width}>
      <${figure.frames ? Frames : Plot} title=${title} figure=${figure} wide=${wide} />
    <//>
  `;
}

/** A figure with a frame for each of some rounds. It follows the latest, until the reader picks another. */
function Frames({ figure: { data, layout, frames }, ...rest }) {
  const [picked, setPicked] = useState(null);
  // A growing run's frames are thinned afresh, and may no longer hold the one that was picked.
  const all = picked
    ? [...frames.filter(({ name }) => name !== picked.name), picked].sort((a, b) => a.name - b.name)
    : frames;
  const frame = picked ?? all.at(-1);
  const figure = useMemo(
    () => ({
      data: data.map((trace, at) => frame.data[frame.traces.indexOf(at)] ?? trace),
      layout: { ...layout, sliders: [] },
    }),
    [frame, layout.height],
  );
  const pick = ({ target }) => setPicked(target.value === target.max ? null : all[target.value]);
  return html`
    <${Plot} figure=${figure} ...${rest} />
    <label class="slider">
      <span>Round ${frame.name}</span>
      <input
        type="range"
        max=${all.length - 1}
        value=${all.indexOf(frame)}
        aria-valuetext="round ${frame.name}"
        onInput=${pick}
      />
    </label>
  `;
}

/** Plotly owns what is inside, which is `aria-busy` until it is first drawn. A chart that is out of the window
 *  is drawn after those in it, and is not redrawn until it comes in or its figure has stopped changing. */
function Plot({ title, figure, wide }) {
  const element = useRef();
  const [drawn, setDrawn] = useState(null);
  const [inView, setInView] = useState(false);
  useEffect(() => {
    if (drawn === figure) return;
    let wanted = true;
    async function draw() {
      await loadPlotly();
      if (drawn && !inView) await sleep(SETTLING);
      // One at a time, so that the browser paints and takes input between them.
      if (element.current?.getBoundingClientRect().top > innerHeight)
        await (turn = turn.then(() => sleep(0)));
      if (!wanted || !element.current) return;
      await Plotly.react(element.current, { ...figure, config: { displayModeBar: false } });
      setDrawn(figure);
    }
    draw().catch(toast);
    return () => (wanted = false);
  }, [figure, drawn && inView]);
  useEffect(() => {
    const watcher = new IntersectionObserver((entries) => setInView(entries.at(-1).isIntersecting));
    watcher.observe(element.current);
    return () => watcher.disconnect();
  }, []);
  useEffect(() => {
    // A card also changes width when another joins its row.
    const plot = element.current;
    const watcher = new ResizeObserver(() => {
      const svg = plot.querySelector(".main-svg");
      if (svg && plot.isConnected && Math.abs(svg.clientWidth - plot.clientWidth) > 1)
        Plotly.relayout(plot, { width: plot.clientWidth });
    });
    watcher.observe(plot);
    return () => (watcher.disconnect(), window.Plotly?.purge(plot));
  }, []);
  const columns = wide ? (figure.layout.xaxis.tickvals?.length ?? 0) : 0; // each one's label needs room
  const style = { minWidth: `${Math.min(34 * columns, 1000)}px`, height: `${figure.layout.height}px` };
  const plot = html`
    <div
      ref=${element}
      class="plot"
      style=${style}
      role="img"
      aria-label="Chart: ${title}"
      aria-busy=${!drawn}
    />
  `;
  return html`<div class="scroll" tabindex=${columns ? 0 : null}>${plot}</div>`;
}
