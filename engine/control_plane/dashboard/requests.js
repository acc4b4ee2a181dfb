// The list of requests, and the reasons for one.
import { badge, byId, clock, count, duration, hitRate, html, keyed, meter, named, percent, replace, tableRows } from "./elements.js";

/**
 * @typedef {{attempt: number, kind: string, worker: string, start_ms: number, ms: number, outcome?: string,
 *   error?: string | null, kdn?: string | null, reuse?: string | null}} Leg
 * @typedef {{worker: string, score: number | null, cached_tokens: number, inflight: number, backlog_ms: number,
 *   prefill_ms: number}} Candidate
 * @typedef {{id: string, arrived: number, status: number, outcome: string, error: string | null, model: string,
 *   tenant: string, worker: string, ms: number, queue_ms: number, ttft_ms: number | null, prompt_tokens: number,
 *   cached_tokens: number | null, predicted_cached_tokens: number, phases_ms: Record<string, number>, legs: Leg[],
 *   candidates: Candidate[], reasons: string[], streamed: boolean, largest_phase: string, placement: string,
 *   scored_by: string, key_name: string | null}} Summary
 */

/** @type {Record<string, string>} */
const PHASES = { parse: "Parsing", enrich: "Finding knowledge", queue: "In the router's queue",
  failed_attempts: "Attempts that failed", knowledge: "Fetching knowledge", kv_load: "Loading KV",
  prefill_leg: "On the prefill worker", worker: "On the worker, until the first token", stall: "A stall in the stream",
  reply: "Writing and sending the reply" };
/** @type {Record<string, string>} */
const PHASES_OF_WHOLE = { ...PHASES, worker: "On the worker, for the whole reply", reply: "Sending the reply" };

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
  const names = request.streamed ? PHASES : PHASES_OF_WHOLE;
  const shareOf = (/** @type {number} */ ms) => Math.min(ms / Math.max(request.ms, 0.01), 1);
  const phases = Object.entries(request.phases_ms).filter(([, ms]) => ms > 0).map(([name, ms]) =>
    [named(names[name]), html("div", "", meter(shareOf(ms)), duration(ms)), percent(shareOf(ms))]);
  const largestMs = request.phases_ms[request.largest_phase];
  const isScored = request.scored_by === "strategy";
  showDialog(html("h2", "", `Request ${request.id} `, outcomeOf(request)),
    html("p", "largest", `It took ${duration(request.ms)}. `,
      largestMs > 0 ? `The largest part was "${names[request.largest_phase]}", with ${duration(largestMs)}.` : ""),
    html("ul", "", ...request.reasons.map((reason) => html("li", "", reason))),
    html("p", "placement", request.placement),
    request.key_name ? html("p", "", `It came with the key ${request.key_name}.`) : "",
    request.prompt_tokens === 0 ? "" : html("p", "", `Of its ${count(request.prompt_tokens)} prompt tokens, the router predicted ${count(request.predicted_cached_tokens)} in the cache, `,
      request.cached_tokens === null ? "and the worker did not say." : `and the worker found ${count(request.cached_tokens)}.`),
    titledTable("Where its time went", ["Phase", "Time", "Share"], phases),
    titledTable("Attempts", ["Number", "Worker", "Part", "Began after", "Took", "Outcome"], request.legs.map((leg) =>
      [String(leg.attempt), named(leg.worker), leg.kind + (leg.kdn ? `, with ${leg.reuse} from ${leg.kdn}` : ""), duration(leg.start_ms),
        duration(leg.ms), leg.error || leg.outcome || ""])),
    titledTable("The chosen worker and some others, as the router saw them",
      ["Worker", ...(isScored ? ["The strategy's score"] : []), "In flight", "Predicted cached tokens", "Predicted backlog", "Predicted prefill"],
      request.candidates.map((each) => [named(each.worker), ...(isScored ? [each.score === null ? "–" : each.score.toPrecision(3)] : []),
        count(each.inflight), count(each.cached_tokens), duration(each.backlog_ms), duration(each.prefill_ms)])));
}

/** @param {Summary} request */
function requestRow(request) {
  const button = html("button", "link", clock(request.arrived));
  button.addEventListener("click", () => showRequest(request));
  const prompt = request.prompt_tokens;
  const cached = Math.min(request.cached_tokens ?? request.predicted_cached_tokens, prompt);
  return keyed(`${request.id} ${request.arrived}`, button, duration(request.ms), outcomeOf(request),
    request.streamed || request.outcome !== "ok" ? duration(request.ttft_ms) : "not streamed", duration(request.queue_ms),
    named(request.tenant || "–"), named(request.model || "–"), named(request.worker || "–"), count(prompt),
    hitRate({ prompt, cached, measured: request.cached_tokens === null ? 0 : prompt }));
}

/** @param {Summary[]} requests */
export function drawRequests(requests) {
  replace("requests", tableRows(["Arrived", "Took", "Outcome", "First token", "Queued", "Tenant", "Model", "Worker", "Prompt tokens", "Cached"],
    requests.sort((a, b) => b.arrived - a.arrived).map(requestRow)));
}
