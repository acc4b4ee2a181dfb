// The table of tenants and their keys.
import { badge, byId, count, hitRate, html, keyed, meter, named, noted, replace, tableRows, valueOf } from "./elements.js";

/**
 * @typedef {{requests: number, estimated_requests: number, prompt_tokens: number, cached_tokens: number,
 *   completion_tokens: number, unreported_prompt_tokens: number, predicted_cached_tokens: number, refused: number,
 *   refusals: Record<string, number>}} Counts
 * @typedef {Counts & {name: string, state: string, expires: number | null}} Key
 * @typedef {Counts & {tenant: string, keys: Key[], limits: Record<string, {limit: number, remaining: number} | null>}} Tenant
 * @typedef {{tenants: Tenant[], count: number, since: number}} Tenants
 */

/** @type {Record<string, string>} */
const CAUSES = { tokens_per_minute: "over the minute's tokens", tokens_per_day: "over the day's tokens",
  max_inflight: "too many at once", stage: "by a stage", fleet_full: "by a full fleet" };
/** @type {Record<string, string>} */
const LIMITS = { tokens_per_minute: "tokens a minute", tokens_per_day: "tokens today", max_inflight: "requests at once" };

/** @param {number} unixSeconds */
const moment = (unixSeconds) => new Date(1000 * unixSeconds).toLocaleString();

/** @param {Counts} counts */
function countCells(counts) {
  const cached = counts.cached_tokens + counts.predicted_cached_tokens;
  const causes = Object.entries(counts.refusals).filter(([, refused]) => refused > 0);
  return [noted(count(counts.requests), counts.estimated_requests ? `${count(counts.estimated_requests)} with estimated tokens` : ""),
    count(counts.prompt_tokens), count(counts.completion_tokens),
    hitRate({ prompt: counts.prompt_tokens, cached, measured: counts.prompt_tokens - counts.unreported_prompt_tokens }, `${count(cached)} tokens, `),
    noted(counts.refused ? badge(count(counts.refused), "warn") : "0",
      causes.map(([cause, refused]) => `${count(refused)} ${CAUSES[cause]}`).join(", "))];
}

/** @param {Tenant} tenant */
function limitsCell({ limits }) {
  const lines = Object.entries(limits).flatMap(([name, each]) =>
    (each ? [noted(meter(each.remaining / each.limit), `${count(each.remaining)} of ${count(each.limit)} ${LIMITS[name]}`)] : []));
  return lines.length === 0 ? "no limit" : html("div", "", ...lines);
}

/** @param {Key} key */
function keyState({ state, expires }) {
  if (state === "removed") return "no longer listed";
  if (state === "expired") return badge(`expired on ${moment(Number(expires))}`, "bad");
  return expires === null ? "" : `expires on ${moment(expires)}`;
}

export const tenantsPath = () => `v1/tenants?limit=200&match=${encodeURIComponent(valueOf("tenant-filter"))}`;

/** @param {Tenants} all */
export function drawTenants({ tenants, count: total, since }) {
  const rows = tenants.flatMap((tenant) => [
    keyed(JSON.stringify([tenant.tenant]), named(tenant.tenant || "(no tenant)"), ...countCells(tenant), limitsCell(tenant)),
    ...tenant.keys.map((key) => keyed(JSON.stringify([tenant.tenant, key.name]),
      html("div", "name key", key.name ? `key ${key.name}` : "keys without a name"), ...countCells(key), keyState(key)))]);
  if (total > tenants.length) rows.push([`and ${total - tenants.length} more; use the filter`]);
  byId("tenants-since").textContent = `on all routers, since ${moment(since)}`;
  replace("tenants", tableRows(["Tenant and key", "Requests", "Prompt tokens", "Reply tokens", "Saved by the cache", "Refused", "What is left"], rows));
}
