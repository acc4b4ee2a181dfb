// The list of requests, and the reasons for one.
import { badge, byId, count, duration, html, percent, replace, tableRows } from "./elements.js";

/**
 * @typedef {{attempt: number, kind: string, worker: string, start_ms: number, ms: number, outcome?: string,
 *   error?: string | null, kdn?: string | null, reuse?: string | null}} Leg
 * @typedef {{worker: string, score: number | null, cached_tokens: number, inflight: number, backlog_ms: number,
 *   prefill_ms: number}} Candidate
 * @typedef {{id: string, arrived: number, status: number, outcome: string, error: string | null, model: string,
 *   tenant: string, worker: string, ms: number, queue_ms: number, ttft_ms: number | null, prompt_tokens: number,
 *   cached_tokens: number | null, predicted_cached_tokens: number, phases_ms: Record<string, number>, legs: Leg[],
 *   candidates: Candidate[], reasons: string[]}} Summary
 */

/** @type {Record<string, string>} */
const PHASES = { parse: "Parsing", enrich: "Finding knowledge", queue: "In the router's queue",
  worker: "On workers, until the reply began", reply: "Sending the reply" };

/** @param {Summary} request */
const outcomeOf = (request) =>
  badge(request.outcome === "ok" ? "ok" : `${request.status} ${request.error || request.outcome}`, request.outcome === "ok" ? "good" : "bad");

/** @param {string} title @param {string[]} heads @param {(string | Node)[][]} rows */
const titledTable = (title, heads, rows) =>
  (rows.length === 0 ? "" : html("div", "scroll", html("h3", "", title), html("table", "", ...tableRows(heads, rows))));

/** @param {(string | Node)[]} content */
export function showDialog(...content) {
  byId("request-details").replaceChildren(...content);
  const dialog = /** @type {HTMLElement & {open: boolean, showModal: () => void}} */ (byId("request"));
  if (!dialog.open) dialog.showModal();
}

/** @param {Summary} request */
export function showRequest(request) {
  const phases = Object.entries(request.phases_ms).filter(([, ms]) => ms > 0).map(([name, ms]) => {
    const meter = document.createElement("meter");
    meter.value = ms / request.ms;
    return [PHASES[name], html("div", "", meter, duration(ms))];
  });
  showDialog(html("h2", "", `Request ${request.id} `, outcomeOf(request)),
    html("ul", "", ...request.reasons.map((reason) => html("li", "", reason))),
    html("p", "", `Of its ${count(request.prompt_tokens)} prompt tokens, the router expected ${count(request.predicted_cached_tokens)} in the cache, `,
      request.cached_tokens === null ? "and the worker did not say." : `and the worker found ${count(request.cached_tokens)}.`),
    titledTable("Where its time went", ["Phase", "Time"], phases),
    titledTable("Attempts", ["Number", "Worker", "Part", "Began after", "Took", "Outcome"], request.legs.map((leg) =>
      [String(leg.attempt), leg.worker, leg.kind + (leg.kdn ? `, with ${leg.reuse} from ${leg.kdn}` : ""), duration(leg.start_ms),
        duration(leg.ms), leg.error || leg.outcome || ""])),
    titledTable("The chosen worker, and the next best", ["Worker", "Score (lowest wins)", "Cached tokens", "In flight", "Backlog", "Own prefill"],
      request.candidates.map((each) => [each.worker, each.score === null ? "–" : each.score.toPrecision(3), count(each.cached_tokens),
        count(each.inflight), duration(each.backlog_ms), duration(each.prefill_ms)])));
}

/** @param {Summary[]} requests */
export function drawRequests(requests) {
  replace("requests", tableRows(["Arrived", "First token", "Outcome", "Queued", "Tenant", "Model", "Worker", "Prompt tokens", "Cached"],
    requests.sort((a, b) => b.arrived - a.arrived).map((request) => {
      const button = html("button", "link", new Date(1000 * request.arrived).toLocaleTimeString());
      button.addEventListener("click", () => showRequest(request));
      return [button, duration(request.ttft_ms), outcomeOf(request), duration(request.queue_ms), request.tenant || "–", request.model,
        request.worker || "–", count(request.prompt_tokens),
        percent(request.prompt_tokens ? (request.cached_tokens ?? request.predicted_cached_tokens) / request.prompt_tokens : null)];
    })));
}
