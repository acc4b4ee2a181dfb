// Elements and the wording of numbers. Nothing from the router is ever parsed as markup.

/** @typedef {string | Node} Content */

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

/** @param {string[]} heads @param {Content[][]} rows */
export function tableRows(heads, rows) {
  const shown = rows.slice(0, MAX_ROWS);
  if (rows.length === 0) shown.push(["None"]);
  if (rows.length > MAX_ROWS) shown.push([`and ${rows.length - MAX_ROWS} more; use the filter`]);
  return [html("tr", "", ...heads.map((head) => html("th", "", head))),
    ...shown.map((row) => html("tr", "", ...row.map((cell) => html("td", "", cell))))];
}

/**
 * Leaves the element as it is, and says so, while an operator has text selected in it.
 * @param {string} id @param {Content[]} children
 */
export function replace(id, children) {
  const selection = document.getSelection();
  const isHeld = selection !== null && !selection.isCollapsed && byId(id).contains(selection.anchorNode);
  (byId(id).closest("section") || byId(id)).classList.toggle("paused", isHeld);
  if (!isHeld) byId(id).replaceChildren(...children);
}
