/** The frame around the views, and which link leads to which. @import {About, Page} from "./types.js" */
/** @import {Child} from "./dom.js" */

import { ask, exported, link, query } from "./api.js";
import { download, fill, h, refill } from "./dom.js";
import { short } from "./format.js";
import { icon } from "./parts/icons.js";
import { button, failure, heading, waiting } from "./parts/widgets.js";

/** @type {Record<string, () => Promise<(page: Page) => Promise<Child>>>} A star stands for any one part of a link. */
const ROUTES = {
  runs: async () => (await import("./views/runs.js")).runsView,
  "runs/*": async () => (await import("./views/run.js")).runView,
  "runs/*/steps/*": async () => (await import("./views/step.js")).stepView,
  "runs/*/inside/*": async () => (await import("./views/inside.js")).insideView,
  "why/*": async () => (await import("./views/reliance.js")).relianceView,
  "why/*/*": async () => (await import("./views/comparison.js")).comparisonView,
  playground: async () => (await import("./views/playground.js")).playgroundView,
  tokens: async () => (await import("./views/tokens.js")).tokensView,
  conversations: async () => (await import("./views/conversation.js")).conversationsView,
  "conversations/*": async () => (await import("./views/conversation.js")).conversationView,
  evaluations: async () => (await import("./views/evaluation.js")).evaluationsView,
  "evaluations/*": async () => (await import("./views/evaluation.js")).evaluationView,
  training: async () => (await import("./views/training.js")).trainingsView,
  "training/*": async () => (await import("./views/training.js")).trainingView,
};
const SECTIONS = ["Runs", "Playground", "Tokens", "Conversations", "Evaluations", "Training"];
const THEME = "tokenglass-theme";
const HOME = exported ? link(exported.why ? "why" : "runs", ...exported.runs.map((run) => run.id)) : link("runs");

const main = h("main", { tabindex: -1 });
const navigation = h("nav", { "aria-label": "Views" });
const served = h("span", "served");
let visit = new AbortController();
let shown = { route: "", subject: "", entry: "" };
/** @type {Map<string, {top: number, key?: string | null}>} Where each entry of the history was left. */
const places = new Map();

function switchTheme() {
  const root = document.documentElement;
  const dark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  root.dataset.theme = dark ? "light" : "dark";
  if (!exported) localStorage.setItem(THEME, root.dataset.theme);
}

function frame() {
  const theme = !exported && localStorage.getItem(THEME);
  if (theme) document.documentElement.dataset.theme = theme;
  const files = exported?.runs.map(({ id }, n) =>
    button(`Save ${id}.json`, () => download(`${id}.json`, exported?.files[n] ?? ""), { class: "button small" }),
  );
  fill(
    document.body,
    h(
      "header",
      "bar",
      button("Skip to the content", () => main.focus(), { class: "button skip" }),
      h("a", { class: "brand", href: HOME }, icon("glass"), "tokenglass"),
      !exported && navigation,
      served,
      button(icon("theme"), switchTheme, { class: "button quiet", "aria-label": "Switch between light and dark" }),
    ),
    main,
    files && h("footer", "row muted", "This file holds each run's whole record, which tokenglass can replay.", files),
  );
}

/** @param {string} section */
function markSection(section) {
  const links = SECTIONS.map((name) => {
    const current = name.toLowerCase() === (section === "why" ? "runs" : section);
    return h("a", { href: link(name.toLowerCase()), "aria-current": current && "page", "data-key": name }, name);
  });
  refill(navigation, links);
  const current = navigation.querySelector("[aria-current]")?.getBoundingClientRect();
  navigation.scrollLeft += current ? current.left + current.width / 2 - innerWidth / 2 : 0;
}

/** Ask each time, since the server may have been started again with other options. @param {AbortSignal} signal */
async function askAbout(signal) {
  /** @type {About} */
  const about = exported ? { model: null, record: true } : await ask("about", signal);
  fill(served, exported ? "Exported" : about.model && short(about.model.name), !about.record && " · not recording");
  return about;
}

/** @param {string} part */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    throw new Error("This link is cut off or damaged. Check it, or choose a view above.");
  }
}

/**
 * @param {string} hash
 * @param {AbortSignal} signal
 */
async function draw(hash, signal) {
  const [path, ...rest] = hash.slice(2).split("?");
  const parts = path.split("/").filter(Boolean).map(decoded);
  const matches = (/** @type {string[]} */ pattern) =>
    pattern.length === parts.length && pattern.every((part, n) => part === "*" || part === parts[n]);
  const route = Object.keys(ROUTES).find((pattern) => matches(pattern.split("/")));
  markSection(parts[0]);
  if (!route) throw new Error("No view has this link. Check it, or choose a view above.");
  const loading = ROUTES[route]().catch(() => {
    throw new Error("The server does not answer. Check that it is still running, and reload the page.");
  });
  const [view, about] = await Promise.all([loading, askAbout(signal)]);
  const given = new URLSearchParams(rest.join("?"));
  /** @type {Page["remember"]} */
  const remember = (values) => {
    if (!signal.aborted) history.replaceState(history.state, "", `#/${path}${query(values)}`);
  };
  const args = parts.filter((_, n) => route.split("/")[n] === "*");
  const recheck = () => askAbout(signal);
  return { route, subject: args[0], content: await view({ args, query: given, signal, about, remember, recheck }) };
}

/**
 * The view that is showing stays for a moment, so that quick changes do not flicker. Back returns to where a view was
 * left, and another step or page of the same thing opens at the same place.
 */
async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  places.set(shown.entry, { top: scrollY, key: document.activeElement?.getAttribute("data-key") });
  if (!history.state) history.replaceState(String(Math.random()), "");
  const [entry, stayAt] = [history.state, scrollY];
  shown.entry = "";
  main.style.minHeight = `${stayAt + innerHeight}px`; // or the place is lost while the next view fills
  const slow = setTimeout(() => signal.aborted || fill(main, waiting("Loading").element), 600);
  main.setAttribute("aria-busy", "true");
  const { route, subject, content } = await draw(location.hash.length > 2 ? location.hash : HOME, signal).catch(
    (error) => ({ route: "none", subject: "", content: [heading("This could not be shown"), failure(error, show)] }),
  );
  clearTimeout(slow);
  if (signal.aborted) return;
  const left = places.get(entry);
  const top = left?.top ?? (route === shown.route && subject === shown.subject ? stayAt : 0);
  const keptFocus = refill(main, content);
  main.style.minHeight = top ? `${top + innerHeight}px` : "";
  main.removeAttribute("aria-busy");
  document.title = `${main.querySelector("h1")?.textContent?.slice(0, 60)} · tokenglass`;
  const earlier = left?.key && main.querySelector(`[data-key="${CSS.escape(left.key)}"]`);
  if (!keptFocus && shown.route) (earlier instanceof HTMLElement ? earlier : main).focus({ preventScroll: true });
  scrollTo(0, top);
  shown = { route, subject, entry };
}

history.scrollRestoration = "manual";
frame();
addEventListener("hashchange", show);
addEventListener("focus", () => askAbout(visit.signal).catch(() => null)); // a view says so if the server is gone
show();
