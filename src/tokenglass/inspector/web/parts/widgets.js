/** The pieces that every view is made of. @import {Child, Children} from "../dom.js" */
/** @import {Progress} from "../types.js" */

import { exported, link } from "../api.js";
import { extent, fill, h } from "../dom.js";
import { harmless, number } from "../format.js";

/**
 * @param {Child} title
 * @param {{trail?: Child[], about?: Child, actions?: Child}} [more] `trail` holds the links that lead here.
 */
export function heading(title, { trail, about, actions } = {}) {
  const links = trail?.filter(Boolean).map((part) => h("li", "", part));
  return h(
    "div",
    "heading",
    h(
      "div",
      "",
      links && h("nav", { "aria-label": "Trail" }, h("ol", "trail", links)),
      h("h1", "", title),
      about && h("p", "about", about),
    ),
    actions && h("div", "row", actions),
  );
}

/** The link to a section's list. An exported file has none, but may open on an explanation. @param {string} name */
export function upTo(name) {
  if (exported) return Boolean(exported.why) && h("a", { href: "#/" }, "Why");
  return h("a", { href: link(name.toLowerCase()) }, name);
}

/**
 * @param {string} id
 * @param {Child} [label]
 */
export function runLink(id, label) {
  const within = !exported || exported.runs.some((run) => run.id === id);
  return h(within ? "a" : "span", { class: !label && "id", href: within && link("runs", id) }, label ?? id);
}

/**
 * @param {Child} title
 * @param {Child} aside What stands beside the title.
 * @param {Children} children
 */
export function card(title, aside, ...children) {
  const head = h("div", "card-head", h("h2", "", title), aside && h("div", "row muted", aside));
  return h("section", "card", head, children);
}

/**
 * @param {Child} label
 * @param {(event: Event) => unknown} onclick
 * @param {Record<string, unknown>} [attributes]
 */
export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", class: "button", onclick, ...attributes }, label);
}

/**
 * @param {Child} label
 * @param {string} [tone] good, bad, warn or accent
 */
export function badge(label, tone = "") {
  return h("span", `badge ${tone}`, label);
}

/** @param {([string, Child, Child?] | false | null)[]} figures Each a name, a value and a remark. */
export function stats(figures) {
  const cells = figures.map(
    (one) => one && h("div", "", h("dt", "", one[0]), h("dd", "figure", one[1]), h("dd", "muted", one[2])),
  );
  return h("dl", "stats", cells);
}

/**
 * A bar for a number that is written beside it.
 *
 * @param {number} share
 * @param {number} [mark] A second share to set it against.
 */
export function meter(share, mark) {
  const line = mark !== undefined && h("i", { class: "mark", style: { left: extent(mark) } });
  return h("span", { class: "meter", "aria-hidden": true }, h("i", { style: { width: extent(share) } }), line);
}

/**
 * A heading that opens with > is set to the right, as in the terminal. One that opens with ~ holds bars, and one
 * that opens with ? is left out on a narrow screen.
 *
 * @param {string} name
 * @param {string[]} headings
 * @param {Children[]} rows
 * @param {(row: number) => string} [classOf]
 */
export function table(name, headings, rows, classOf = () => "") {
  const classes = headings.map((text) => {
    const marks = /^[?>~]*/.exec(text)?.[0] ?? "";
    return [...marks].map((mark) => ({ "?": "optional", ">": "right", "~": "bars" })[mark]).join(" ");
  });
  const head = headings.map((text, n) => h("th", classes[n], h("span", "", text.replace(/^[?>~]*/, ""))));
  const cells = (/** @type {Children} */ row) => headings.map((_, n) => h("td", classes[n], row[n]));
  const body = rows.map((row, n) => h("tr", classOf(n), cells(row)));
  const made = h("table", { "aria-label": name }, h("thead", "", h("tr", "", head)), h("tbody", "", body));
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": name }, made);
}

/**
 * Its content is made when it is opened, since that may be thousands of rows.
 *
 * @param {Child} summary
 * @param {() => Child} make
 */
export function fold(summary, make) {
  const [label, body] = [h("summary", "", summary), h("div", "stack")];
  return h("details", { ontoggle: () => body.firstChild ?? fill(body, make()) }, label, body);
}

/** What stands between backticks is a command. @param {string} text */
export function message(text) {
  return h(
    "p",
    "",
    harmless(text)
      .split(/`([^`]+)`/)
      .map((piece, n) => (n % 2 ? h("code", "", piece) : piece)),
  );
}

/** @param {Children} children */
export function notice(...children) {
  return h("div", "notice", children);
}

/**
 * @param {string} title
 * @param {Children} children
 */
export function empty(title, ...children) {
  return h("section", "card empty", h("h2", "", title), children);
}

/**
 * @param {unknown} error
 * @param {() => unknown} [retry]
 */
export function failure(error, retry) {
  const said = message(error instanceof Error ? error.message : String(error));
  return h("div", { class: "notice bad", role: "alert" }, said, retry && button("Try again", retry));
}

/**
 * @param {string} what
 * @param {() => unknown} [stop]
 */
export function waiting(what, stop) {
  const [detail, bar] = [h("span", "muted detail"), h("progress", { "aria-label": what })];
  const words = h("div", "", h("span", { role: "status" }, `${what}…`), detail);
  const element = h("div", "waiting", words, stop && button("Stop", stop, { class: "button small" }), bar);
  const hear = (/** @type {Progress} */ { done, total, what: now }) => {
    fill(detail, harmless(now), total > 0 && ` (${number(done)} of ${number(total)})`);
    if (total) bar.value = done / total;
  };
  return { element, hear };
}

/**
 * Do slow work, with its progress and any failure shown in `place`. The user may stop it.
 *
 * @param {HTMLElement} place
 * @param {string} what
 * @param {AbortSignal} leaving
 * @param {(signal: AbortSignal, hear: (progress: Progress) => void) => Promise<Child | void>} work
 */
export async function attempt(place, what, leaving, work) {
  const stopping = new AbortController();
  const { element, hear } = waiting(what, () => stopping.abort());
  const again = () => attempt(place, what, leaving, work);
  fill(place, element);
  try {
    fill(place, (await work(AbortSignal.any([leaving, stopping.signal]), hear)) ?? null);
  } catch (error) {
    const stopped = stopping.signal.aborted;
    fill(place, stopped ? notice(h("p", "", "Stopped."), button("Start again", again)) : failure(error, again));
  }
}

/**
 * Resolves to whether the user agreed.
 *
 * @param {string} title
 * @param {string} action
 * @param {"danger" | "primary"} tone
 * @param {Child} content
 * @returns {Promise<boolean>}
 */
export function confirmed(title, action, tone, content) {
  return new Promise((resolve) => {
    const onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    const choices = [
      button("Cancel", () => dialog.close()),
      button(action, () => dialog.close("yes"), { class: `button ${tone}` }),
    ];
    const body = h("div", "stack", h("h2", "", title), content, h("div", "row end", choices));
    /** @type {HTMLDialogElement} */
    const dialog = h("dialog", { "aria-label": title, onclose }, body);
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Say what an exported file gives away, before it is made. */
export function mayExport() {
  const holds = "The file holds the whole record: every message and document, the paths of files and models, tags,";
  return confirmed("Export this?", "Save the file", "primary", [
    h("p", "", `${holds} and text that was left out of the prompt or cut from the answer.`),
    h("p", "", "Whoever gets it can read all of that."),
  ]);
}
