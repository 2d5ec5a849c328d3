import { svg } from "../dom.js";

/** Strokes on a grid of 24. */
const PATHS = {
  glass: "M18.5 10.5a8 8 0 1 1-16 0 8 8 0 0 1 16 0M17 17l5 5M7 8.5h7M7 12.5h4",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  pin: "M9 3h6v6l3 5H6l3-5zM12 14v7",
  play: "M7 4l13 8-13 8z",
  pause: "M8 5v14M16 5v14",
  step: "M5 5l10 7-10 7zM19 5v14",
  stop: "M6 6h12v12H6z",
  back: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  save: "M12 4v11M7 11l5 5 5-5M5 20h14",
  branch: "M3 7h18M18 4l3 3-3 3M6 7c6 0 3 10 9 10h6M18 14l3 3-3 3",
};

/** @param {keyof typeof PATHS} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
}
