// The page on which a scenario is designed. Its whole state is the scenario's TOML, kept for this tab.

import { api, download, link, save } from "./api.js";
import { button, fill, h, heading, segments, toast } from "./dom.js";
import { showForm } from "./form.js";
import { askForAddresses } from "./kits.js";
import { topology } from "./topology.js";

const LEVELS = { simple: "Simple", expert: "Expert", toml: "TOML" };
const RUNTIMES = { local: "In one process", processes: "A process per node" };
const earlier = [];

/** Make `toml` the design, so that Undo brings back the one before. */
export function adopt(toml) {
  if (toml !== current()) earlier.push(current());
  sessionStorage.toml = toml;
}

const current = () => sessionStorage.toml ?? "";

function decoded(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("That file is not UTF-8 text; save it as UTF-8.");
  }
}

export async function design(page) {
  let view = await api("design", { toml: current() });
  let queue = Promise.resolve();

  /** Edits wait their turn, since each starts from the TOML that the last one gave. */
  function inTurn(step) {
    const done = queue.then(step);
    queue = done.catch(() => {});
    return done;
  }

  async function send(body, onanswer) {
    view = await api("design", body);
    adopt(view.toml);
    onanswer?.();
    show();
  }

  const edit = (edit, onanswer) => inTurn(() => send({ toml: current(), edit }, onanswer)).catch(toast);
  const replace = (toml) => inTurn(() => send({ toml }, () => (textFault.textContent = "")));

  async function undo() {
    if (!earlier.length) return;
    sessionStorage.toml = earlier.pop();
    await send({ toml: current() }, () => (textFault.textContent = ""));
  }

  /** `action`, once the edits before it have landed and left no fault. */
  const ifSound = (action) => () =>
    inTurn(() => {
      if (!textFault.textContent && !Object.keys(view.faults).length) return action();
      page.querySelector(".fault:not(:empty)")?.scrollIntoView({ block: "center", behavior: "smooth" });
      throw new Error("Mend the fault first.");
    });

  async function start() {
    const { run } = await api("start", { toml: current(), runtime: runtime.value });
    location.hash = link("run", run);
  }

  async function load() {
    const bytes = await picker.files[0].arrayBuffer();
    picker.value = "";
    await replace(decoded(bytes));
  }

  function show() {
    const level = sessionStorage.level ?? "simple";
    const choose = (chosen) => inTurn(() => ((sessionStorage.level = chosen), show()));
    if (levels.dataset.level !== level) fill(levels, segments(LEVELS, level, choose));
    levels.dataset.level = level;
    form.hidden = level === "toml";
    source.hidden = level !== "toml" && !textFault.textContent;
    showForm(form, view.form, level === "expert", edit);
    if (!textFault.textContent) text.value = view.toml;
    drawn.update(view);
    undoer.disabled = !earlier.length;
    fill(
      faults,
      Object.entries(view.faults).map(([key, why]) =>
        h("p", { class: "fault" }, key && h("b", {}, `${key}: `), why),
      ),
    );
  }

  const [levels, form, faults, drawn] = [h("div"), h("div"), h("div"), topology(edit)];
  const textFault = h("p", { class: "fault", role: "alert" });
  const text = h("textarea", {
    "aria-label": "The scenario as TOML",
    placeholder: "# Every key has a working default.",
    spellcheck: "false",
    onchange: () => replace(text.value).catch((error) => (textFault.textContent = error.message)),
  });
  const source = h("div", { class: "source" }, text, textFault);
  const picker = h("input", {
    type: "file",
    accept: ".toml",
    hidden: true,
    onchange: () => load().catch(toast),
  });
  const runtime = h(
    "select",
    { "aria-label": "Runtime" },
    Object.entries(RUNTIMES).map(([value, label]) => h("option", { value }, label)),
  );
  const undoer = button("Undo", () => inTurn(undo), { class: "link" });
  const provision = async (key, text) => {
    await edit({ do: "set", key, text });
    await ifSound(() => download(`${view.stem}-kits.tar.gz`, "kits", { toml: current() }))();
  };

  fill(
    page,
    heading(
      "Design a federation",
      "Every setting has a working default.",
      button("Load TOML", () => picker.click()),
      button("Download TOML", () => inTurn(() => save(`${view.stem}.toml`, new Blob([current()])))),
      button("Get kits", () => inTurn(() => askForAddresses(page, view, provision))),
      picker,
    ),
    h(
      "div",
      { class: "designer" },
      h(
        "section",
        { class: "card" },
        h(
          "div",
          { class: "bar" },
          levels,
          h(
            "div",
            { class: "actions" },
            undoer,
            button("Start again", () => replace(""), { class: "link" }),
          ),
        ),
        source,
        form,
      ),
      h(
        "aside",
        {},
        drawn,
        h(
          "section",
          { class: "card" },
          faults,
          h("div", { class: "launch" }, runtime, button("Run", ifSound(start), { class: "primary" })),
        ),
      ),
    ),
  );
  show();
}
