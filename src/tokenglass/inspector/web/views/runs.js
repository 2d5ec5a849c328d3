/** The list of runs, as they arrive. @import {Entry, Page} from "../types.js" */

import { ask, coalesced, link, poll, query } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { counted, harmless, number, short, when } from "../format.js";
import { checkbox, field, options, select } from "../parts/controls.js";
import { examples } from "../parts/examples.js";
import { icon } from "../parts/icons.js";
import { drawSelection, selected } from "../parts/selection.js";
import { badge, button, empty, failure, heading, meter } from "../parts/widgets.js";

/**
 * @typedef {{read: number, prompt_tokens: number, steps: number, text: string}} Live
 * @typedef {{runs: Entry[], more: boolean, unsaved: string[], live: Live[]}} Listing
 */

const STOPS = [
  "end_token",
  "stop_string",
  "max_tokens",
  "context_full",
  "no_continuation",
  "grammar_end",
  "endpoint",
  "refused",
  "cancelled",
  "error",
];
const [PAGE, MOST] = [50, 1000];

/** @param {Live} live */
function liveRow({ read, prompt_tokens: total, steps, text }) {
  const state = steps ? `writing, ${counted(steps, "token")}` : `reading, ${number(read)} of ${number(total)}`;
  return h("li", "", badge(state, "good live"), steps ? h("span", "clipped", harmless(text)) : meter(read / total));
}

/** @param {Page} page */
function welcome({ about: { model }, signal }) {
  const address = h("code", "", `${location.origin}/v1`);
  return empty(
    "No runs yet",
    h(
      "p",
      "muted",
      "Every answer appears here as it is written. Point an OpenAI client at ",
      address,
      model ? ", or try one of these." : ".",
    ),
    model && examples(model, signal),
  );
}

/** @param {Page} page */
export async function runsView(page) {
  const { query: given, signal, remember, recheck } = page;
  const text = (/** @type {string} */ name) => given.get(name) ?? "";
  const filters = {
    search: text("search"),
    model: text("model"),
    stop_reason: text("stop_reason"),
    pinned: given.has("pinned"),
    experiments: given.has("experiments"),
  };
  const [list, problem, failed, waiting] = [h("div"), h("div"), h("div"), h("div", "arrived")];
  const [live, actions] = [h("ul", "writing"), h("div", "selection")];
  const models = new Set([filters.model, ...(await ask("models", signal))].filter(Boolean));
  let [limit, drawn, asked] = [Math.min(MOST, Math.trunc(Math.max(PAGE, Number(text("limit")) || 0))), "", true];
  /** @type {Entry[]} */
  let entries = [];

  const drawActions = () => drawSelection(actions, change, signal);
  /** Bring the list up to date now, wherever the pointer is. */
  const redraw = () => {
    [asked, drawn] = [true, ""];
    remember({ ...filters, limit: limit > PAGE && limit });
    return refresh();
  };

  async function change(/** @type {() => Promise<unknown>} */ work) {
    fill(failed, await work().then(() => null, failure));
    await redraw();
    if (document.activeElement === document.body) search.focus({ preventScroll: true });
  }

  /** One row at a time is reached by Tab, and the arrow keys lead to the others. */
  function enter(/** @type {Element | null | undefined} */ item) {
    for (const control of list.querySelectorAll(".runs [data-key]")) {
      control.setAttribute("tabindex", item?.contains(control) ? "0" : "-1");
    }
  }

  function onkeydown(/** @type {KeyboardEvent} */ event) {
    const item = event.target instanceof Element && event.target.closest("li");
    const other = item && { ArrowUp: item.previousElementSibling, ArrowDown: item.nextElementSibling }[event.key];
    if (!other) return;
    event.preventDefault();
    const column = [...item.querySelectorAll("[data-key]")].indexOf(/** @type {Element} */ (event.target));
    /** @type {HTMLElement} */ (other.querySelectorAll("[data-key]")[column]).focus();
  }

  function row(/** @type {Entry} */ entry, /** @type {boolean} */ unsaved) {
    const { id, pinned } = entry;
    const onchange = () => {
      if (!selected.delete(id)) selected.set(id, entry);
      drawActions();
    };
    const tick = h("input", {
      type: "checkbox",
      checked: selected.has(id),
      onchange,
      "aria-label": `Select run ${id}`,
      "data-key": `select-${id}`,
    });
    const pin = button(icon("pin"), () => change(() => ask("runs/pin", signal, { ids: [id], pinned: !pinned })), {
      class: "button quiet pin",
      "aria-label": `Pin run ${id}`,
      "aria-pressed": String(pinned),
      "data-key": `pin-${id}`,
      disabled: unsaved,
    });
    const kinds = [
      entry.experiment ? "experiment" : entry.parent && `from ${entry.parent.slice(0, 6)}`,
      entry.observed && "observed",
      entry.imported && "imported",
      unsaved && "not stored",
    ];
    const ordinary = ["end_token", "stop_string", "grammar_end"].includes(entry.stop_reason);
    return h(
      "li",
      "",
      h("label", "tick", tick),
      h(
        "a",
        { class: "texts", href: link("runs", id), "data-key": id },
        h("strong", "clipped", harmless(entry.question).trim() || "(no text)"),
        h("span", "clipped muted", harmless(entry.answer).trim() || "(no answer)"),
      ),
      h(
        "div",
        "row tags",
        kinds.map((kind) => kind && badge(kind)),
        !ordinary && badge(harmless(entry.stop_reason), entry.stop_reason === "error" ? "bad" : "warn"),
      ),
      h("div", "facts", h("span", "clipped", short(entry.model)), h("span", "muted", counted(entry.steps, "token"))),
      h("div", "facts", h("span", "", when(entry.started)), h("span", "id muted", id)),
      pin,
    );
  }

  function drawList(/** @type {Listing} */ { runs, more, unsaved }) {
    entries = runs;
    for (const entry of runs) if (selected.has(entry.id)) selected.set(entry.id, entry);
    if (runs.some(({ model }) => !models.has(model))) {
      for (const { model } of runs) models.add(model);
      fill(modelList, options(modelChoices(), filters.model));
    }
    const showMore = () => {
      limit = Math.min(MOST, 2 * limit);
      redraw();
    };
    const rest = limit < MOST ? button("Show more", showMore, { "data-key": "more" }) : "Search to find older runs.";
    const none = () =>
      query(filters) ? empty("No run matches", h("p", "muted", "Try fewer words, or clear a filter.")) : welcome(page);
    const rows = runs.map((entry) => row(entry, unsaved.includes(entry.id)));
    const onfocusin = (/** @type {Event} */ event) => enter(/** @type {Element} */ (event.target).closest("li"));
    const made = runs.length ? h("ul", { class: "card runs", onkeydown, onfocusin }, rows) : none();
    refill(list, made, more && h("p", "more", rest));
    enter(list.querySelector("li:focus-within") ?? rows[0]);
    drawActions();
  }

  /** Rows stay where they are while they are pointed at, or scrolled among. */
  function isInUse() {
    const pointed = matchMedia("(hover: hover)").matches && list.querySelector(".runs:hover");
    return Boolean(pointed) || list.getBoundingClientRect().top < 0;
  }

  function announce(/** @type {Listing} */ { runs }) {
    const count = runs.filter((run) => !entries.some(({ id }) => id === run.id)).length;
    const label = count ? `Show ${counted(count, "new run")}` : "";
    const showThem = () => redraw().then(() => scrollTo(0, 0));
    if (waiting.textContent !== label) fill(waiting, label && button(label, showThem, { class: "button primary" }));
  }

  const refresh = coalesced(async () => {
    try {
      const wanted = asked;
      asked = false;
      /** @type {Listing} */
      const listing = await ask(`runs${query({ ...filters, limit })}`, signal);
      const now = JSON.stringify([listing.runs, listing.more, query(filters)]);
      fill(problem);
      if (!wanted && isInUse()) return announce(listing);
      fill(waiting);
      fill(live, listing.live.map(liveRow));
      if (now !== drawn) drawList(listing);
      drawn = now;
    } catch (error) {
      if (problem.textContent !== failure(error).textContent) fill(problem, failure(error));
    }
  });
  const filter = (/** @type {Partial<typeof filters>} */ changed) => {
    Object.assign(filters, changed);
    redraw();
  };
  /** Models whose names end alike are given in full. @param {string} name */
  const label = (name) =>
    ([...models].some((one) => one !== name && short(one) === short(name)) ? harmless : short)(name);
  /** @type {() => [string, string][]} */
  const modelChoices = () => [
    ["", "Any"],
    ...[...models].map((name) => /** @type {[string, string]} */ ([name, label(name)])),
  ];
  const modelList = select(modelChoices(), filters.model, (model) => filter({ model }));
  const stopList = select(
    [["", "Any"], ...STOPS.map((name) => /** @type {[string, string]} */ ([name, name]))],
    filters.stop_reason,
    (value) => filter({ stop_reason: value }),
  );
  const search = h("input", {
    type: "search",
    value: filters.search,
    maxlength: 1000,
    placeholder: "Words, an id, or the name of a document or a tool",
    oninput: () => filter({ search: search.value }),
  });
  const controls = h(
    "div",
    { class: "row filters", role: "search" },
    field("Search", search),
    field("Model", modelList),
    field("Stopped by", stopList),
    checkbox("Pinned", filters.pinned, (pinned) => filter({ pinned })),
    checkbox("Experiments", filters.experiments, (experiments) => filter({ experiments })),
  );
  await refresh();
  poll(() => Promise.allSettled([refresh(), recheck()]), 1000, signal);
  return [
    heading("Runs", {
      about: "New runs appear as they arrive. Select two to see why they differ. ↑ and ↓ move between rows.",
    }),
    controls,
    problem,
    failed,
    waiting,
    live,
    list,
    actions,
  ];
}
