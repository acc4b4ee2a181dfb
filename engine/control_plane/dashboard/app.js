// Polls the router and draws what it says. Nothing from the router is ever parsed as markup.
"use strict";

/**
 * @typedef {{p50: number, p99: number} | null} Times
 * @typedef {{name: string, weight: number, workers: number, usable_workers: number, requests: number,
 *   strategy: {name: string, quarantined: boolean, faults: number, last_fault: string | null},
 *   outcomes: {failed: number}, predicted_hit_rate: number | null, reported_hit_rate: number | null,
 *   ttft_ms: Times, decision_ms: Times}} Pool
 * @typedef {{id: string, url: string, pool: string, state: string, inflight: number, capacity: number,
 *   requests: number, fingerprint: string, role: string}} Member
 * @typedef {{age: number, pool: string, worker: string, kdn: string, kv: boolean, tokens: number, cached: number,
 *   attempt: number, waited: number, transfer: string, source: string}} Decision
 * @typedef {{placed: number, tokens: number, cached: number, reportedTokens: number, reportedCached: number,
 *   firstTokens: number[]}} Totals
 * @typedef {{verdict: string, allowed: boolean, reason: string}} Verdict
 * @typedef {{columns: string[][], rows: {ids: string[], cells: Verdict[]}[]}} Grid
 * @typedef {{time: number, inflight: number, held: number, totals: Totals}} Sample
 * @typedef {Sample & {ready: boolean, bounds: number[], pools: Pool[], workers: Member[], decisions: Decision[],
 *   grid: Grid, transferGrid: Grid}} State
 * @typedef {string | Node} Content
 */

const POLL_MS = 1000;
const KEPT_S = 600;
const SMOOTHED_SAMPLES = 5;
const MAX_ROWS = 500;

/** @type {Sample[]} */
let samples = [];

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {Content[]} children */
function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Content[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {number} value */
const count = (value) => (isNaN(value) ? "–" : value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }));
/** @param {number | null} share */
const percent = (share) => (share === null || isNaN(share) ? "–" : `${Math.round(100 * share)}%`);
/** @param {number} ms */
function duration(ms) {
  if (isNaN(ms)) return "–";
  if (ms > 0 && ms < 1) return `${count(1000 * ms)} µs`;
  return ms < 1000 ? `${count(ms)} ms` : `${count(ms / 1000)} s`;
}
/** @param {Times} times */
const spread = (times) => (times ? `${duration(times.p50)} / ${duration(times.p99)}` : "–");
/** @param {string} text @param {string} tone */
const badge = (text, tone) => html("span", `badge ${tone}`, text);
/** @param {Content} main @param {string} note */
const noted = (main, note) => html("div", "", main, html("small", "", note));
/** @param {string[]} ids */
const names = (ids) => ids.slice(0, 4).join(", ") + (ids.length > 4 ? ` and ${ids.length - 4} more` : "");

/** @param {string} id @param {string[]} heads @param {Content[][]} rows */
function table(id, heads, rows) {
  // An operator who is copying an id keeps their selection.
  const selection = document.getSelection();
  if (selection && !selection.isCollapsed && byId(id).contains(selection.anchorNode)) return;
  const shown = rows.slice(0, MAX_ROWS);
  if (rows.length === 0) shown.push(["None yet"]);
  if (rows.length > MAX_ROWS) shown.push([`and ${rows.length - MAX_ROWS} more`]);
  byId(id).replaceChildren(html("tr", "", ...heads.map((head) => html("th", "", head))),
    ...shown.map((row) => html("tr", "", ...row.map((cell) => html("td", "", cell)))));
}

/**
 * @param {string} id @param {(value: number) => string} format @param {number} least The lowest top of the scale.
 * @param {Record<string, (now: Sample, before: Sample) => number>} series
 */
function chart(id, format, least, series) {
  const [left, right, top, bottom] = [44, 396, 10, 112];
  const lines = Object.values(series).map((value) =>
    samples.map((sample, i) => value(sample, samples[Math.max(i - SMOOTHED_SAMPLES, 0)])));
  const highest = Math.max(least, ...lines.flat().filter(isFinite));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const scale = Math.ceil(highest / unit) * unit;
  const end = samples[samples.length - 1].time;
  const span = Math.max(end - samples[0].time, 20);
  const picture = svg("svg", { viewBox: "0 0 400 128", "aria-hidden": "true" },
    svg("text", { x: left, y: 126 }, `${duration(1000 * span)} ago`), svg("text", { x: right, y: 126, "text-anchor": "end" }, "now"));
  for (const share of [0, 0.5, 1]) {
    const y = bottom - share * (bottom - top);
    picture.append(svg("line", { x1: left, x2: right, y1: y, y2: y }),
      svg("text", { x: left - 5, y: y + 3, "text-anchor": "end" }, format(share * scale)));
  }
  lines.forEach((values, line) => {
    const steps = values.map((value, i) => {
      const point = `${right - ((end - samples[i].time) / span) * (right - left)} ${bottom - (value / scale) * (bottom - top)}`;
      if (!isFinite(value)) return "";
      return isFinite(values[i - 1]) ? `L${point}` : `M${point}h0`;
    });
    picture.append(svg("path", { class: `s${line}`, d: steps.join("") }));
  });
  const legend = Object.keys(series).map((name, line) =>
    html("span", `s${line}`, html("b", "", format(lines[line][samples.length - 1])), name));
  byId(id).replaceChildren(html("div", "legend", ...legend), picture);
}

/** @param {number[]} bounds @param {number} share @returns {(now: Sample, before: Sample) => number} */
const quantile = (bounds, share) => (now, before) => {
  const counts = now.totals.firstTokens.map((total, i) => total - before.totals.firstTokens[i]);
  let rank = share * counts.reduce((a, b) => a + b);
  for (let i = 0; i < bounds.length && rank > 0; rank -= counts[i++]) {
    const low = i === 0 ? 0 : bounds[i - 1];
    if (rank <= counts[i]) return low + (bounds[i] - low) * (rank / counts[i]);
  }
  return NaN;
};

/** @param {State} state */
function drawCharts({ time, inflight, held, totals, bounds }) {
  const restarted = samples.some((sample) => sample.totals.placed > totals.placed || sample.time > time);
  samples = restarted ? [] : samples.filter((sample) => time - sample.time < KEPT_S);
  samples.push({ time, inflight, held, totals });
  chart("load", count, 2, {
    "requests a second": (a, b) => (a.totals.placed - b.totals.placed) / (a.time - b.time),
    "in flight": (a) => a.inflight,
    queued: (a) => a.held,
  });
  chart("hits", percent, 1, {
    predicted: ({ totals: a }, { totals: b }) => (a.cached - b.cached) / (a.tokens - b.tokens),
    "reported by workers": ({ totals: a }, { totals: b }) =>
      (a.reportedCached - b.reportedCached) / (a.reportedTokens - b.reportedTokens),
  });
  chart("ttft", duration, 10, { median: quantile(bounds, 0.5), "99th percentile": quantile(bounds, 0.99) });
}

/** @param {Member} worker */
function workerRow(worker) {
  const meter = document.createElement("meter");
  meter.value = worker.inflight / Math.max(worker.capacity, 1);
  const tone = worker.state === "up" ? "good" : worker.state === "draining" ? "warn" : "bad";
  return [worker.id, badge(worker.state, tone), worker.role === "both" ? worker.pool : `${worker.pool}, ${worker.role}`,
    html("div", "", meter, `${worker.inflight} of ${worker.capacity}`),
    count(worker.requests), worker.url, worker.fingerprint.slice(0, 19) || "not stated"];
}

/** @param {Pool} pool */
function poolRow(pool) {
  const { name, quarantined, faults, last_fault: fault } = pool.strategy;
  const strategy = html("div", "", `${name} `, quarantined ? badge("in quarantine", "bad") : "");
  return [pool.name, noted(strategy, faults ? `${faults} faults; the last: ${fault}` : ""), String(pool.weight),
    `${pool.usable_workers} of ${pool.workers}`, count(pool.requests), count(pool.outcomes.failed),
    `${percent(pool.predicted_hit_rate)} / ${percent(pool.reported_hit_rate)}`, spread(pool.ttft_ms), spread(pool.decision_ms)];
}

/** @param {string} section @param {string} id @param {string} corner @param {string} otherwise @param {Grid} grid */
function drawGrid(section, id, corner, otherwise, grid) {
  /** @param {Verdict} cell */
  function gridCell({ verdict, allowed, reason }) {
    const tone = !allowed ? "bad" : verdict === "compatible" ? "good" : "warn";
    return noted(badge(`${verdict}: ${allowed ? "KV" : otherwise}`, tone), reason);
  }
  byId(section).hidden = grid.rows.length === 0;
  table(id, [corner, ...grid.columns.map(names)], grid.rows.map((row) => [names(row.ids), ...row.cells.map(gridCell)]));
}

/** @param {State} state */
function draw(state) {
  const up = state.workers.filter((worker) => worker.state === "up");
  byId("summary").textContent = `${up.length} of ${state.workers.length} workers up`;
  drawCharts(state);
  table("pools", ["Pool", "Strategy", "Weight", "Workers up", "Requests", "Failed", "Hits, predicted / reported",
    "First token, p50 / p99", "Decision, p50 / p99"], state.pools.map(poolRow));
  table("workers", ["Worker", "State", "Pool", "In flight", "Requests", "Address", "Fingerprint"],
    [...state.workers.filter((worker) => worker.state !== "up"), ...up].map(workerRow));
  drawGrid("gate", "grid", "KDN", "text", state.grid);
  drawGrid("transfers", "transfer-grid", "Source", "whole", state.transferGrid);
  table("decisions", ["Age", "Pool", "Worker", "Prompt tokens", "Expected in cache", "Knowledge", "Queued", "Attempt"],
    state.decisions.map((each) => [duration(1000 * each.age), each.pool,
      each.source ? noted(each.worker, `${each.transfer} from ${each.source}`) : each.worker, count(each.tokens),
      percent(each.cached / each.tokens), each.kdn ? `${each.kv ? "KV" : "text"} from ${each.kdn}` : "–",
      duration(each.waited), String(each.attempt)]));
}

/** @param {string} text @param {string} tone @param {boolean} stale */
function showStatus(text, tone, stale) {
  byId("status").textContent = text;
  byId("status").className = `badge ${tone}`;
  document.body.classList.toggle("stale", stale);
}

async function poll() {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), 5 * POLL_MS);
  try {
    // Not a relative address, which would inherit any password in this page's own and be refused.
    const reply = await fetch(new URL("dashboard/state", location.origin + location.pathname).href, { signal: abort.signal });
    if (!reply.ok) throw new Error(`status ${reply.status}`);
    const state = /** @type {State} */ (await reply.json());
    draw(state);
    showStatus(state.ready ? "ready" : "not ready", state.ready ? "good" : "bad", false);
  } catch (error) {
    showStatus(`no news from the router (${error})`, "bad", true);
  }
  clearTimeout(timer);
  setTimeout(poll, POLL_MS);
}

poll();
