// The charts of the last hour.
import { byId, count, duration, html, percent } from "./elements.js";

/** @typedef {(number | null)[]} Point Its time in Unix seconds, and then the columns that drawCharts names. */

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(string | Node)[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @param {string} id @param {Point[]} points @param {(value: number | null) => string} format
 * @param {number} least The lowest top of the scale. @param {Record<string, number>} columns By their names.
 */
function chart(id, points, format, least, columns) {
  const [left, right, top, bottom] = [44, 296, 10, 102];
  const lines = Object.values(columns).map((column) => points.map((point) => point[column]));
  const highest = Math.max(least, ...lines.flat().map(Number));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const scale = Math.ceil(highest / unit) * unit;
  const times = points.map((point) => Number(point[0]));
  const end = times[times.length - 1];
  const span = Math.max(end - times[0], 20);
  const picture = svg("svg", { viewBox: "0 0 300 118", "aria-hidden": "true" },
    svg("text", { x: left, y: 116 }, `${duration(1000 * span)} ago`), svg("text", { x: right, y: 116, "text-anchor": "end" }, "now"));
  for (const share of [0, 0.5, 1]) {
    const y = bottom - share * (bottom - top);
    picture.append(svg("line", { x1: left, x2: right, y1: y, y2: y }),
      svg("text", { x: left - 5, y: y + 3, "text-anchor": "end" }, format(share * scale)));
  }
  lines.forEach((values, line) => {
    const steps = values.map((value, i) => {
      if (value === null) return "";
      const point = `${right - ((end - times[i]) / span) * (right - left)} ${bottom - (value / scale) * (bottom - top)}`;
      return i > 0 && values[i - 1] !== null ? `L${point}` : `M${point}h0`;
    });
    picture.append(svg("path", { class: `s${line}`, d: steps.join("") }));
  });
  const legend = Object.keys(columns).map((name, line) =>
    html("span", `s${line}`, html("b", "", format(lines[line][points.length - 1])), name));
  byId(id).replaceChildren(html("div", "legend", ...legend), picture);
}

/** @param {Point[]} points */
export function drawCharts(points) {
  if (points.length === 0) return;
  chart("rates", points, count, 2, { served: 1, refused: 2, failed: 3 });
  chart("load", points, count, 2, { "on workers": 4, "in the router's queue": 5 });
  chart("hits", points, percent, 1, { "of the prompt tokens": 6 });
  chart("ttft", points, (seconds) => duration(seconds === null ? null : 1000 * seconds), 0.01, { median: 7, "99th percentile": 8 });
}
