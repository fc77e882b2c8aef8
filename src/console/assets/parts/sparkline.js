import { svg } from "../lib/dom.js";

const HEIGHT = 30;

/** A line that is scaled to its own peak. @param {number[]} values Oldest first. */
export function sparkline(values) {
  const peak = Math.max(...values) || 1;
  const width = Math.max(values.length - 1, 1);
  const points = values.map((value, x) => `${x},${(HEIGHT - 1 - (value / peak) * (HEIGHT - 4)).toFixed(1)}`).join(" ");
  return svg(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    values.length > 1 && [
      svg("polygon", { points: `0,${HEIGHT} ${points} ${width},${HEIGHT}` }),
      svg("polyline", { points }),
    ],
  );
}
