/** The list of runs, as they arrive. @import {Page} from "../types.js" */

import { ask, coalesced, link, poll, query } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { counted, harmless, number, short, when } from "../format.js";
import { checkbox, field, options, select } from "../parts/controls.js";
import { examples } from "../parts/examples.js";
import { icon } from "../parts/icons.js";
import { badge, button, confirmed, empty, failure, heading, meter } from "../parts/widgets.js";

/**
 * @typedef {object} Entry
 * @property {string} id
 * @property {string | null} parent
 * @property {string} started
 * @property {string} model
 * @property {string} question
 * @property {string} answer
 * @property {number} steps
 * @property {string} stop_reason
 * @property {boolean} pinned
 * @property {boolean} imported
 * @property {boolean} experiment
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
  const { query: given, signal, remember } = page;
  const text = (/** @type {string} */ name) => given.get(name) ?? "";
  const filters = {
    search: text("search"),
    model: text("model"),
    stop_reason: text("stop_reason"),
    pinned: given.has("pinned"),
    experiments: given.has("experiments"),
  };
  const [list, problem, failed, live, actions] = [
    h("div"),
    h("div"),
    h("div"),
    h("ul", "writing"),
    h("div", "selection"),
  ];
  const [selected, models] = [new Set(/** @type {string[]} */ ([])), new Set([filters.model].filter(Boolean))];
  let [limit, drawn] = [PAGE, ""];
  /** @type {Entry[]} */
  let entries = [];

  const change = (/** @type {string} */ action, /** @type {object} */ body) =>
    ask(`runs/${action}`, signal, body).then(
      () => fill(failed) && refresh(),
      (error) => fill(failed, failure(error)),
    );

  async function remove() {
    const warning = "Their prompts and answers are erased, with the experiments made on them. This cannot be undone.";
    const ids = [...selected]; // the list goes on changing behind the question
    if (await confirmed(`Delete ${counted(ids.length, "run")}?`, warning, "Delete")) {
      await change("delete", { ids });
      search.focus();
    }
  }

  function drawActions() {
    const chosen = entries.filter(({ id }) => selected.has(id)).reverse(); // so that A is the older
    const [ids, pinned] = [chosen.map(({ id }) => id), !chosen.every((entry) => entry.pinned)];
    const compare =
      ids.length === 2
        ? h("a", { class: "button primary", href: link("why", ...ids) }, "Compare")
        : h("span", "muted", "Select two to compare");
    refill(
      actions,
      ids.length > 0 && [
        h("b", { role: "status" }, `${number(ids.length)} selected`),
        compare,
        button(pinned ? "Pin" : "Unpin", () => change("pin", { ids, pinned }), { "data-key": "pin" }),
        button("Delete", remove, { "data-key": "delete" }),
      ],
    );
  }

  function row(/** @type {Entry} */ entry, /** @type {boolean} */ unsaved) {
    const { id, pinned } = entry;
    const onchange = () => {
      if (!selected.delete(id)) selected.add(id);
      drawActions();
    };
    const tick = h("input", {
      type: "checkbox",
      checked: selected.has(id),
      onchange,
      "aria-label": `Select run ${id}`,
      "data-key": `select-${id}`,
    });
    const pin = button(icon("pin"), () => change("pin", { ids: [id], pinned: !pinned }), {
      class: "button quiet pin",
      "aria-label": `Pin run ${id}`,
      "aria-pressed": String(pinned),
      "data-key": `pin-${id}`,
      disabled: unsaved,
    });
    const kinds = [
      entry.experiment ? "experiment" : entry.parent && "branch",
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
    for (const id of selected) if (!runs.some((entry) => entry.id === id)) selected.delete(id);
    if (runs.some(({ model }) => !models.has(model))) {
      for (const { model } of runs) models.add(model);
      fill(modelList, options(modelChoices(), filters.model));
    }
    const showMore = () => {
      limit = Math.min(MOST, 2 * limit);
      refresh();
    };
    const rest = limit < MOST ? button("Show more", showMore, { "data-key": "more" }) : "Search to find older runs.";
    const none = () =>
      query(filters) ? empty("No run matches", h("p", "muted", "Try fewer words, or clear a filter.")) : welcome(page);
    const rows = runs.map((entry) => row(entry, unsaved.includes(entry.id)));
    refill(list, runs.length ? h("ul", "card runs", rows) : none(), more && h("p", "more", rest));
    drawActions();
  }

  const refresh = coalesced(async () => {
    try {
      /** @type {Listing} */
      const listing = await ask(`runs${query({ ...filters, limit })}`, signal);
      const now = JSON.stringify([listing.runs, listing.more, query(filters)]);
      fill(problem);
      fill(live, listing.live.map(liveRow));
      if (now !== drawn) drawList(listing);
      drawn = now;
    } catch (error) {
      if (problem.textContent !== failure(error).textContent) fill(problem, failure(error));
    }
  });
  const filter = (/** @type {Partial<typeof filters>} */ changed) => {
    remember(Object.assign(filters, changed));
    refresh();
  };
  /** @type {() => [string, string][]} */
  const modelChoices = () => [
    ["", "Any"],
    ...[...models].map((name) => /** @type {[string, string]} */ ([name, short(name)])),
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
    placeholder: "Words in a prompt, a document or an answer",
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
  poll(refresh, 1000, signal);
  return [
    heading("Runs", { about: "New runs appear as they arrive. Select two to see why they differ." }),
    controls,
    problem,
    failed,
    live,
    list,
    actions,
  ];
}
