// Elements and the wording of numbers. Nothing from the router is ever parsed as markup.
import { patch } from "./patch.js";

/** @typedef {string | Node} Content */
/** @typedef {Content[] & {key?: string}} Row */
/** @typedef {{prompt: number, cached: number, measured: number}} Hits Tokens; `measured` are of the prompts. */

const MAX_ROWS = 500;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
export const valueOf = (id) => /** @type {HTMLInputElement} */ (byId(id)).value.trim();

/** @param {string} tag @param {string} className @param {Content[]} children */
export function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {number | null} value */
export const count = (value) =>
  (value === null ? "–" : value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }));
/** @param {number | null} share */
export const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);
/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return "–";
  if (ms > 0 && ms < 1) return `${count(1000 * ms)}\u00a0µs`;
  if (ms < 1000) return `${count(ms)}\u00a0ms`;
  return ms < 120000 ? `${count(ms / 1000)}\u00a0s` : `${count(ms / 60000)}\u00a0min`;
}
/** @param {string} text @param {string} tone */
export const badge = (text, tone) => html("span", `badge ${tone}`, text);
/** @param {Content} main @param {string} note */
export const noted = (main, note) => html("div", "", main, html("small", "", note));
/** @param {string} name */
export const named = (name) => html("div", "name", name);
/** @param {number} unixSeconds */
export const clock = (unixSeconds) => new Date(1000 * unixSeconds).toLocaleTimeString();
/** @param {number} share */
export const meter = (share) => Object.assign(document.createElement("meter"), { value: share });

/** @param {Hits} hits @param {string} before What stands in front of the note on where the figure is from. */
export function hitRate({ prompt, cached, measured }, before = "") {
  if (prompt === 0) return "–";
  const source = measured === prompt ? "measured" : `${Math.floor((100 * measured) / prompt)}% measured, the rest predicted`;
  return noted(percent(cached / prompt), before + (measured === 0 ? "predicted" : source));
}

/** @param {string} key Of what the row stands for. @param {Content[]} cells @returns {Row} */
export const keyed = (key, ...cells) => Object.assign(cells, { key });

/** @param {string[]} heads @param {Row[]} rows */
export function tableRows(heads, rows) {
  const shown = rows.slice(0, MAX_ROWS);
  if (rows.length === 0) shown.push(["None"]);
  if (rows.length > MAX_ROWS) shown.push([`and ${rows.length - MAX_ROWS} more; use the filter`]);
  return [html("tr", "", ...heads.map((head) => html("th", "", head))), ...shown.map((cells) => {
    const row = html("tr", "", ...cells.map((cell) => html("td", "", cell)));
    if (cells.key !== undefined) row.dataset.key = cells.key;
    return row;
  })];
}

/** @param {string} id @param {Node[]} children */
export const replace = (id, children) => patch(byId(id), children);
