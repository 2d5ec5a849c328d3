/** An answer that is written a step at a time, under the user's hand. @import {Piece, Step, StepView} from "../types.js" */

import { ask, follow, pause } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { counted, harmless, running, spelledOut } from "../format.js";
import { form, segments } from "./controls.js";
import { icon } from "./icons.js";
import { intervalBar, oddsTable, outcome } from "./odds.js";
import { breakable, legend, written } from "./passage.js";
import { button, card, failure, notice, runLink } from "./widgets.js";

/** @typedef {{walk: string, seed: string, tokens: Piece[], notices: string[], coming: StepView | null}} Opening */

/** @type {Record<string, number>} Milliseconds between steps. */
const PACES = { Slow: 900, Steady: 160, Fast: 0 };
let pace = "Steady";

/**
 * @param {Opening} opening
 * @param {boolean} playing
 * @param {AbortSignal} signal
 * @param {{ended: (run: string) => void, again: () => void}} events The answer has become a run; it is wanted afresh.
 */
export function stage(opening, playing, signal, events) {
  const [controls, next, problem] = [h("div", "row"), h("div", "stack"), h("div")];
  const [text, count] = [h("span"), h("span", { class: "muted" })];
  const sent = h("span", "sent", spelledOut(running(opening.tokens).join("")));
  const screen = h(
    "div",
    { class: "passage screen", tabindex: 0, role: "group", "aria-label": "The text so far" },
    sent,
    text,
  );
  const typed = h("input", { required: true, placeholder: "or type one", "aria-label": "A token to take" });
  const hint = h("span", "muted grow", "Choose a token to take it in place of the drawn one.");
  const picking = form(
    "row branching",
    () => pick(typed.value, steps.length),
    hint,
    typed,
    h("button", "button small", "Take"),
  );
  const coming = card("The next token", count, next, picking);
  /** @type {Step[]} */
  const steps = [];
  let [view, over, asked, queue] = [opening.coming, false, false, Promise.resolve()];
  const again = button("Write again", events.again);

  /** Requests go one after another, so that a click during a step neither is lost nor overtakes it. */
  function inTurn(/** @type {() => Promise<HTMLElement | void>} */ job) {
    queue = queue.then(async () => {
      try {
        if (!over) fill(problem, (await job()) ?? null);
      } catch (error) {
        playing = false;
        fill(problem, failure(error));
      }
      drawControls();
    });
    return queue;
  }

  async function finish() {
    const run = await ask(`walks/${opening.walk}/finish`, signal, { step: steps.length });
    append(run.written);
    [over, playing, coming.hidden] = [true, false, true];
    screen.classList.add("ended");
    const detail = run.stop_detail ? ` (${harmless(run.stop_detail)})` : "";
    const link = runLink(run.id, "Open the run");
    link.className = "button primary";
    const hadFocus = controls.contains(document.activeElement);
    fill(
      controls,
      h("span", { role: "status" }, `Stopped by ${run.stop_reason}${detail} after ${counted(steps.length, "token")}.`),
      link,
      again,
    );
    events.ended(run.id);
    if (hadFocus) link.focus({ preventScroll: true });
  }

  function append(/** @type {Step[]} */ taken) {
    for (const step of taken) {
      steps.push(step);
      // An empty token at the end keeps a character that is still unfinished from being taken for a broken one.
      const [own] = running([...steps.slice(-4).map((one) => one.token), ""]).slice(-2);
      text.append(...breakable(written(step, own)));
    }
    screen.scrollTop = screen.scrollHeight;
  }

  /** The step's number goes along, so that asking again after a lost response takes no second step. */
  async function take(/** @type {number | string | null} */ token) {
    asked = true;
    const taken = await follow(`walks/${opening.walk}/take`, signal, { token, step: steps.length });
    append(taken.written);
    view = taken.coming;
    await drawNext();
  }

  async function drawNext() {
    if (!view) return finish();
    const shown = view.step;
    fill(count, `step ${view.step}, seed ${opening.seed}`);
    refill(
      next,
      intervalBar(view.intervals, view.draw),
      outcome(view),
      oddsTable(view, "Take", (row) => pick(row.id, shown)),
    );
  }

  /** A token is taken at the step that it was chosen for, or not at all. */
  function pick(/** @type {number | string} */ token, /** @type {number} */ step) {
    playing = false;
    inTurn(async () => {
      if (steps.length === step) await take(token);
      const [taken, known] = [steps[step], typeof token === "number"];
      if (!taken || (known ? taken.id === token : taken.forced || taken.token === token)) return;
      return notice(
        `Step ${step} had been taken already, so that choice was not used. Branch there once the run has ended.`,
      );
    });
  }

  let looping = false;
  async function play() {
    playing = true;
    drawControls();
    if (looping) return;
    for (looping = true; playing && !signal.aborted; await pause(PACES[pace])) await inTurn(() => take(null));
    looping = false;
  }

  function toggle() {
    if (!playing) return play();
    playing = false;
    drawControls();
  }

  const toggler = button("", toggle, { class: "button primary toggle" });
  function drawControls() {
    const label = playing ? "Pause" : "Play";
    if (toggler.textContent !== label) fill(toggler, icon(playing ? "pause" : "play"), label);
  }

  const setPace = (/** @type {string} */ chosen) => {
    pace = chosen;
  };
  fill(
    controls,
    toggler,
    button([icon("step"), "Step"], () => {
      playing = false;
      inTurn(() => take(null));
    }),
    button([icon("stop"), "Stop"], () => inTurn(finish)),
    again,
    segments("Pace", Object.keys(PACES), pace, setPace),
  );
  const leave = () => {
    if (!over && asked) ask(`walks/${opening.walk}/finish`, null, {}).catch(() => null); // the server keeps it in the end
  };
  signal.addEventListener("abort", leave);
  addEventListener("pagehide", leave, { signal });
  inTurn(drawNext);
  if (playing) play();
  const notices = opening.notices.map((words) => notice(harmless(words)));
  return {
    focus: () => {
      screen.scrollTop = screen.scrollHeight;
      toggler.focus({ preventScroll: true });
      if (screen.getBoundingClientRect().bottom > innerHeight) controls.scrollIntoView(); // as on a phone
    },
    /** End the answer where it stands. Resolves to whether it has become a run. */
    end: () => inTurn(finish).then(() => over),
    content: [notices, h("section", "card", controls, screen, legend(false)), problem, coming],
  };
}
