// Signs in, polls the router, and leads with what is wrong.
import { drawCharts } from "./charts.js";
import { byId, html, replace, valueOf } from "./elements.js";
import { drawFleet } from "./fleet.js";
import { drawRequests, showDialog, showRequest } from "./requests.js";
import { drawTenants, tenantsPath } from "./tenants.js";

/**
 * @typedef {{severity: string, finding: string, advice: string}} Trouble
 * @typedef {import("./fleet.js").Fleet & {troubles: Trouble[], timeline: import("./charts.js").Point[]}} State
 */

const POLL_MS = 2000;
const TIMEOUT_MS = 10000;

class Refused extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} path */
async function get(path) {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), TIMEOUT_MS);
  const token = sessionStorage.getItem("token");
  // Not a relative address, which would inherit any password in this page's own and be refused.
  const reply = await fetch(new URL(path, location.origin + location.pathname).href,
    { signal: abort.signal, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const body = await reply.json();
  if (!reply.ok) throw new Refused(reply.status, body.detail);
  return body;
}

/** @param {string} text @param {string} tone */
function showStatus(text, tone) {
  byId("status").textContent = text;
  byId("status").className = `badge ${tone}`;
  document.title = `kvroute: ${text}`;
}

/** @param {State} state */
function draw(state) {
  const serious = state.troubles.filter((each) => each.severity !== "note");
  showStatus(serious.length === 0 ? "all is well" : `${serious.length} ${serious.length === 1 ? "trouble" : "troubles"}`,
    serious.length === 0 ? "good" : serious[0].severity);
  byId("summary").textContent = `${state.workers.filter((each) => each.state === "up").length} of ${state.workers.length} workers up`;
  replace("troubles", state.troubles.map((each) => html("p", `trouble ${each.severity}`, html("b", "", each.finding), " ", each.advice)));
  drawCharts(state.timeline);
  drawFleet(state);
}

/** @param {boolean} isSignedIn */
function showPage(isSignedIn) {
  byId("sign-in").hidden = isSignedIn;
  /** @type {HTMLElement} */ (document.querySelector("main")).hidden = !isSignedIn;
}

let refreshes = 0;
const tenantsAsked = { path: "", notBefore: 0 };

// A router with very many tenants takes long to list them, and is then asked less often.
async function refreshTenants() {
  const path = tenantsPath();
  if (path === tenantsAsked.path && Date.now() < tenantsAsked.notBefore) return;
  const tenants = await get(path);
  Object.assign(tenantsAsked, { path, notBefore: Date.now() + (tenants.count > 1000 ? 30000 : 0) });
  if (path === tenantsPath()) drawTenants(tenants);
}

async function refresh() {
  const number = ++refreshes;
  try {
    const kinds = valueOf("kind") === "notable" ? ["slow", "refused", "failed"] : [valueOf("kind")];
    const [state, ...lists] = await Promise.all(["dashboard/state",
      ...kinds.map((kind) => `v1/requests?kind=${kind}&limit=${kinds.length === 1 ? 100 : 15}`)].map(get));
    await refreshTenants();
    if (number !== refreshes) return;
    draw(state);
    drawRequests(lists.flatMap((list) => list.requests));
    showPage(true);
    document.body.classList.remove("stale");
  } catch (error) {
    document.body.classList.add("stale");
    if (!(error instanceof Refused) || error.status !== 401) return showStatus(`no news from the router (${error})`, "bad");
    showStatus("not signed in", "warn");
    byId("sign-in-problem").textContent = sessionStorage.getItem("token") ? "That token is not the router's. It is the value of the variable that control.token_env names." : "";
    showPage(false);
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

/** @param {string} id @param {() => void} action */
const onSubmit = (id, action) => byId(id).addEventListener("submit", (event) => {
  event.preventDefault();
  action();
});

onSubmit("sign-in", () => {
  // A header cannot hold every character, and no token has the others.
  sessionStorage.setItem("token", valueOf("token").replace(/[^ -~]/g, "?"));
  refresh();
});
onSubmit("find-request", () =>
  get(`v1/requests/${encodeURIComponent(valueOf("request-id") || " ")}`).then(showRequest, (error) => showDialog(error.message)));
byId("kind").addEventListener("change", refresh);
for (const id of ["worker-filter", "tenant-filter"]) byId(id).addEventListener("input", refresh);
poll();
