/** Charts. Their labels are HTML, so they keep their size on any screen. @import {Child} from "../dom.js" */

import { extent, h, svg } from "../dom.js";
import { number } from "../format.js";

/** Round values from 0 to `most` or just above. @param {number} most */
function ticks(most) {
  const rough = (most || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((size) => size * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, n) => Number((n * step).toPrecision(6)));
}

/**
 * @param {string} name
 * @param {number} most
 * @param {Child[]} labels Spread along the foot.
 * @param {[string, string][]} key Each a class and its meaning.
 * @param {(top: number) => Child} marks
 */
function chart(name, most, labels, key, marks) {
  const levels = ticks(most);
  const top = levels[levels.length - 1];
  const rules = levels.map((level) =>
    h("div", { class: "rule", style: { bottom: extent(level / top) } }, h("span", "", number(level))),
  );
  const meanings = key.map(([kind, meaning]) => h("li", kind, meaning));
  return h(
    "div",
    "chart",
    h("div", { class: "plot", role: "img", "aria-label": name }, rules, marks(top)),
    h(
      "div",
      "ends",
      labels.map((label) => h("span", "", label)),
    ),
    h("ul", "key", meanings),
  );
}

/** The tokens sent at each turn. @param {{sent: number, cached: number}[]} turns @param {number} [most] */
export function staircase(turns, most = turns.reduce((high, { sent }) => Math.max(high, sent), 0)) {
  const key = /** @type {[string, string][]} */ ([
    ["fresh", "computed"],
    ["reused", "from the cache"],
  ]);
  return chart("Tokens sent at each turn", most, ["turn 1", `turn ${number(turns.length)}`], key, (top) => {
    const stairs = turns.map(({ sent, cached }, n) =>
      h(
        "div",
        { title: `Turn ${n + 1}: ${number(sent)} sent, ${number(cached)} cached` },
        h("i", { class: "fresh", style: { height: extent((sent - cached) / top) } }),
        h("i", { class: "reused", style: { height: extent(cached / top) } }),
      ),
    );
    return h("div", { class: "stairs", style: { gap: turns.length > 80 ? 0 : "min(0.6%, 6px)" } }, stairs);
  });
}

/**
 * @param {string} name
 * @param {number} steps
 * @param {{kind: string, meaning: string, points: [number, number][], dotted?: boolean}[]} series
 */
export function curves(name, steps, series) {
  const most = series.flatMap(({ points }) => points).reduce((high, [, value]) => Math.max(high, value), 0);
  const key = series.map(({ kind, meaning }) => /** @type {[string, string]} */ ([kind, meaning]));
  return chart(name, most, ["step 0", `step ${number(steps)}`], key, (top) =>
    series.map(({ kind, points, dotted }) => {
      const places = points.map(([step, value]) => [step / (steps || 1), 1 - value / top]);
      const line = svg("polyline", { points: places.map(([x, y]) => `${1000 * x},${1000 * y}`).join(" ") });
      const dot = (/** @type {number[]} */ [x, y]) =>
        h("i", { class: `dot ${kind}`, style: { left: extent(x), top: extent(y) } });
      return [
        svg("svg", { class: kind, viewBox: "0 0 1000 1000", preserveAspectRatio: "none" }, line),
        dotted && places.map(dot),
      ];
    }),
  );
}
