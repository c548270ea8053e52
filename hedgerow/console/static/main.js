// Shows the page that the address names.

import { design } from "./design.js";
import { fill, h, heading } from "./dom.js";
import { runs } from "./history.js";
import { compare, run } from "./results.js";

const PAGES = new Map(Object.entries({ design, runs, run, compare }));
let visit = new AbortController();

function show() {
  const [asked, parameters] = location.hash.slice(1).split("?");
  const name = PAGES.has(asked) ? asked : "design";
  for (const tab of document.querySelectorAll("[data-pages]")) {
    tab.ariaCurrent = tab.dataset.pages.split(" ").includes(name) ? "page" : null;
  }
  visit.abort();
  visit = new AbortController();
  const page = h("div", { "data-page": name });
  fill(document.querySelector("main"), page);
  scrollTo(0, 0);
  PAGES.get(name)(page, new URLSearchParams(parameters).getAll("run"), visit.signal).catch((error) => {
    const notice = h("p", { class: "notice", role: "alert" }, error.message);
    page.prepend(page.hasChildNodes() ? "" : heading("Nothing to show"), notice);
  });
}

addEventListener("hashchange", show);
show();
