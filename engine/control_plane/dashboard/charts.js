// The charts of the last hour.
import { byId, clock, count, duration, html, percent } from "./elements.js";
import { patchChildren } from "./patch.js";

/** @typedef {(number | null)[]} Point Its time in Unix seconds, and then the columns that CHARTS names. */
/** @typedef {{format: (value: number | null) => string, least: number, columns: Record<string, number>}} Chart */

const [WIDTH, LEFT, RIGHT, TOP, BOTTOM] = [300, 44, 296, 10, 102];

/** @param {number | null} value */
const seconds = (value) => duration(value === null ? null : 1000 * value);

/** @type {Record<string, Chart>} `least` is the lowest top of the scale. */
const CHARTS = {
  rates: { format: count, least: 2, columns: { served: 1, rejected: 2, refused: 3, failed: 4, "cut off": 5, "given up": 6 } },
  load: { format: count, least: 2, columns: { "on workers": 7, "in the router's queue": 8 } },
  hits: { format: percent, least: 1, columns: { measured: 9, "predicted, where workers do not say": 10 } },
  ttft: { format: seconds, least: 0.01, columns: { median: 11, "99th percentile": 12 } },
  replies: { format: seconds, least: 0.01, columns: { median: 13, "99th percentile": 14 } },
};

/** @type {Point[]} */
let points = [];
/** @type {number | null} Where the pointer is on a chart, from 0 at its left to 1. All charts show that time. */
let pointedAt = null;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(string | Node)[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {string} id @param {Chart} chart */
function draw(id, { format, least, columns }) {
  const lines = Object.values(columns).map((column) => points.map((point) => point[column]));
  const highest = Math.max(least, ...lines.flat().map(Number));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const scale = Math.ceil(highest / unit) * unit;
  const times = points.map((point) => Number(point[0]));
  const end = times[times.length - 1];
  const span = Math.max(end - times[0], 20);
  const x = (/** @type {number} */ time) => RIGHT - ((end - time) / span) * (RIGHT - LEFT);
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} 118`, "aria-hidden": "true" });
  ["start", "middle", "end"].forEach((anchor, i) => {
    const [y, time] = [BOTTOM - (i / 2) * (BOTTOM - TOP), end - span * (1 - i / 2)];
    picture.append(svg("line", { x1: LEFT, x2: RIGHT, y1: y, y2: y }),
      svg("text", { x: LEFT - 5, y: y + 3, "text-anchor": "end" }, format((i / 2) * scale)),
      svg("text", { x: x(time), y: 116, "text-anchor": anchor }, clock(time)));
  });
  lines.forEach((values, line) => {
    const steps = values.map((value, i) => {
      if (value === null) return "";
      const point = `${x(times[i])} ${BOTTOM - (value / scale) * (BOTTOM - TOP)}`;
      return i > 0 && values[i - 1] !== null ? `L${point}` : `M${point}h0`;
    });
    picture.append(svg("path", { class: `s${line}`, d: steps.join("") }));
  });
  const distances = times.map((time) => Math.abs(end - span * (1 - (pointedAt ?? 1)) - time));
  const shown = distances.indexOf(Math.min(...distances));
  if (pointedAt !== null) picture.append(svg("line", { class: "cursor", x1: x(times[shown]), x2: x(times[shown]), y1: TOP, y2: BOTTOM }));
  const legend = Object.keys(columns).map((name, line) => html("span", `s${line}`, html("b", "", format(lines[line][shown])), name));
  patchChildren(byId(id), [html("div", "legend", ...legend), picture,
    html("small", "when", pointedAt === null ? "The figures are the latest." : `The figures are those at ${clock(times[shown])}.`)]);
}

/** @param {Point[]} latest */
export function drawCharts(latest) {
  points = latest;
  if (points.length !== 0) for (const [id, chart] of Object.entries(CHARTS)) draw(id, chart);
}

for (const id of Object.keys(CHARTS)) {
  for (const type of ["pointermove", "pointerdown", "pointerleave"]) {
    byId(id).addEventListener(type, (event) => {
      const { left, width } = byId(id).getBoundingClientRect();
      const { clientX, pointerType } = /** @type {PointerEvent} */ (event);
      const hasLeft = type === "pointerleave" && pointerType !== "touch";
      pointedAt = hasLeft ? null : ((clientX - left) / width * WIDTH - LEFT) / (RIGHT - LEFT);
      drawCharts(points);
    });
  }
}
