// The tables of models, workers and pools, and the gate's verdicts.
import { badge, byId, count, duration, hitRate, html, keyed, meter, named, noted, percent, replace, tableRows, valueOf } from "./elements.js";

/**
 * @typedef {import("./elements.js").Hits} Hits
 * @typedef {{mean: number, p50: number, p99: number} | null} Times
 * @typedef {{name: string, saturation: number | null, requests: number, outcomes: Record<string, number>,
 *   hits: Hits, ttft_ms: Times, reply_ms: Times}} Model
 * @typedef {{name: string, quarantined: boolean, faults: number, last_fault: string | null}} Plugin
 * @typedef {Plugin & {stages: Plugin[]}} Strategy
 * @typedef {{shadow: Times, serving: Times}} Predictions
 * @typedef {{strategy: Strategy, asked: number, agreement: number | null, would_wait: number, would_refuse: number,
 *   decision_ms: Times, predicted_ttft_ms: Predictions, predicted_reply_ms: Predictions}} Shadow
 * @typedef {{name: string, weight: number, workers: number, usable_workers: number, requests: number,
 *   strategy: Strategy, shadow: Shadow | null,
 *   predicted_hit_rate: number | null, reported_hit_rate: number | null, ttft_ms: Times, decision_ms: Times}} Pool
 * @typedef {{id: string, url: string, pool: string, state: string, isFault: boolean, reason: string, lasted: number,
 *   slowness: number, denial: string, inflight: number, capacity: number, requests: number, hits: Hits,
 *   fingerprint: string, role: string}} Member
 * @typedef {{verdict: string, allowed: boolean, reason: string}} Verdict
 * @typedef {{columns: string[][], rows: {ids: string[], cells: Verdict[]}[]}} Grid
 * @typedef {{models: Model[], pools: Pool[], workers: Member[], kdns: {id: string, problem: string}[], grid: Grid,
 *   transferGrid: Grid}} Fleet
 */

const SLOW = 3;
const MAX_GROUPS = 24;

/** @param {Times} times */
const spread = (times) => (times ? `${duration(times.p50)} / ${duration(times.p99)}` : "–");
/** @param {string[]} ids */
const names = (ids) => ids.slice(0, 4).join(", ") + (ids.length > 4 ? ` and ${ids.length - 4} more` : "");
/** @param {number} value */
const alarming = (value) => (value > 0 ? badge(count(value), "bad") : "0");

/** @param {Model} model */
function modelRow(model) {
  const saturation = Number(model.saturation) > 1 ? badge(percent(model.saturation), "warn") : percent(model.saturation);
  const { invalid, refused, failed, cut, cancelled } = model.outcomes;
  return keyed(model.name, named(model.name), count(model.requests), alarming(invalid), alarming(refused), alarming(failed + cut),
    5 * cancelled >= model.requests ? alarming(cancelled) : count(cancelled), saturation, hitRate(model.hits), spread(model.ttft_ms), spread(model.reply_ms));
}

/** @param {Member} worker What is wrong with it, if anything. */
function remarks(worker) {
  return [worker.reason && `For ${duration(1000 * worker.lasted)}: ${worker.reason}.`,
    worker.slowness >= SLOW && `Slow: it takes ${count(worker.slowness)} times as long as the others.`,
    worker.denial && `Denied KV from ${worker.denial}.`].filter(Boolean).join(" ");
}

/** @param {Member} worker */
function workerRow(worker) {
  const tone = worker.isFault ? "bad" : remarks(worker) ? "warn" : "good";
  return keyed(worker.id, named(worker.id), noted(badge(worker.state, tone), remarks(worker)),
    worker.role === "both" ? worker.pool : `${worker.pool}, ${worker.role}`,
    html("div", "", meter(worker.inflight / Math.max(worker.capacity, 1)), `${worker.inflight} of ${worker.capacity}`),
    count(worker.requests), hitRate(worker.hits), worker.url, worker.fingerprint.slice(0, 19) || "not stated");
}

/** @param {Member[]} workers */
function drawWorkers(workers) {
  const wanted = valueOf("worker-filter").toLowerCase();
  /** @param {Member} worker */
  const urgency = (worker) => (worker.isFault ? 0 : remarks(worker) ? 1 : 2);
  const shown = workers.filter((each) =>
    [each.id, each.url, each.state, each.pool, each.fingerprint, remarks(each)].join(" ").toLowerCase().includes(wanted));
  replace("workers", tableRows(["Worker", "State", "Pool", "In flight", "Requests", "Hit rate", "Address", "Fingerprint"],
    shown.sort((a, b) => urgency(a) - urgency(b)).map(workerRow)));
}

/** @param {Plugin} plugin */
const pluginCell = ({ name, quarantined, faults, last_fault: fault }) =>
  noted(html("div", "", `${name} `, quarantined ? badge("in quarantine", "bad") : ""), faults ? `${faults} faults; the last: ${fault}` : "");

/** @param {Strategy} strategy */
const strategyCell = (strategy) => html("div", "", ...[strategy, ...strategy.stages].map(pluginCell));

/** @param {Predictions} predictions */
const means = ({ shadow, serving }) => (shadow && serving ? `${duration(shadow.mean)} / ${duration(serving.mean)}` : "–");

/** @param {Pool[]} pools */
function drawShadows(pools) {
  const rows = pools.flatMap(({ name, shadow }) => (shadow ? [[name, strategyCell(shadow.strategy), count(shadow.asked),
    percent(shadow.agreement), count(shadow.would_wait), alarming(shadow.would_refuse), means(shadow.predicted_ttft_ms),
    means(shadow.predicted_reply_ms), spread(shadow.decision_ms)]] : []));
  byId("shadowed").hidden = rows.length === 0;
  replace("shadows", tableRows(["Pool", "Shadow", "Asked", "Same worker", "Would wait", "Would refuse",
    "Predicted first token, shadow / serving", "Predicted reply, shadow / serving", "Decision, p50 / p99"], rows));
}

/** @param {Pool} pool */
const poolRow = (pool) => [named(pool.name), strategyCell(pool.strategy), String(pool.weight),
  `${pool.usable_workers} of ${pool.workers}`, count(pool.requests),
  `${percent(pool.predicted_hit_rate)} / ${percent(pool.reported_hit_rate)}`, spread(pool.ttft_ms), spread(pool.decision_ms)];

/** @param {string} section @param {string} id @param {string} corner @param {string} otherwise @param {Grid} grid @param {Set<string>} down */
function drawGrid(section, id, corner, otherwise, grid, down) {
  /** @param {Verdict} cell */
  function gridCell({ verdict, allowed, reason }) {
    const tone = !allowed ? "bad" : verdict === "compatible" ? "good" : "warn";
    return noted(badge(`${verdict}: ${allowed ? "KV" : otherwise}`, tone), reason);
  }
  const rows = grid.rows.map((row) => [named(names(row.ids)),
    ...row.cells.map((cell) => (row.ids.every((each) => down.has(each)) ? badge("down: nothing", "bad") : gridCell(cell)))]);
  if (grid.columns.length >= MAX_GROUPS) rows.push([named(`Only ${MAX_GROUPS} kinds of worker fit here. The table of workers has every denial.`)]);
  byId(section).hidden = grid.rows.length === 0;
  replace(id, tableRows([corner, ...grid.columns.map(names)], rows));
}

/** @param {Fleet} fleet */
export function drawFleet(fleet) {
  replace("models", tableRows(["Model", "Requests", "Rejected", "Refused", "Failed", "Given up",
    "Saturation, estimated", "Hit rate", "First token of streams, p50 / p99", "Whole reply, p50 / p99"], fleet.models.map(modelRow)));
  drawWorkers(fleet.workers);
  replace("pools", tableRows(["Pool", "Strategy", "Weight", "Workers up", "Attempts", "Hits, predicted / measured",
    "First token of streams, p50 / p99", "Decision, p50 / p99"], fleet.pools.map(poolRow)));
  drawShadows(fleet.pools);
  drawGrid("gate", "grid", "KDN", "text", fleet.grid, new Set(fleet.kdns.filter((kdn) => kdn.problem).map((kdn) => kdn.id)));
  drawGrid("transfers", "transfer-grid", "Source", "whole", fleet.transferGrid,
    new Set(fleet.workers.filter((worker) => worker.isFault).map((worker) => worker.id)));
}
