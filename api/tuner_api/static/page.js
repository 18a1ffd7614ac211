// Refreshes the page periodically, and stores the view's settings in the URL.

import { watchActions } from "./actions.js";
import { refreshCharts } from "./charts.js";
import { refreshLog } from "./log.js";
import { updateInPlace } from "./update.js";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 10000;
const DEBOUNCE_MS = 250;

const offline = document.getElementById("offline");
const ticked = new Set(history.state?.ticked); // kept in the history's entry, so that Back restores them
let latestRequest = 0;
let settingsAreStale = false; // the user has gone back or forward, and no refresh has shown that yet

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const isToday = moment.toDateString() === new Date().toDateString();
    time.textContent = moment.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  }
}

function showTicks() {
  const compare = document.querySelector("#compare button");
  if (!compare) return;
  for (const box of document.querySelectorAll("input[form=compare]")) box.checked = ticked.has(box.value);
  const { most } = compare.form.dataset;
  compare.disabled = !ticked.size || ticked.size > most;
  compare.textContent = ticked.size > most ? `Compare at most ${most}, not ${ticked.size}` : `Compare ${ticked.size || "ticked"}`;
}

async function refresh() {
  const requestNumber = ++latestRequest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const html = await response.text();
    if (requestNumber !== latestRequest) return;
    if (response.status === 401 || response.status === 404) return location.reload();
    offline.hidden = response.ok;
    if (!response.ok) return;
    const fresh = new DOMParser().parseFromString(html, "text/html");
    if (fresh.body.dataset.user !== document.body.dataset.user) return location.reload();
    localiseTimes(fresh);
    document.title = fresh.title;
    for (const part of document.querySelectorAll("[data-live]")) updateInPlace(part, fresh.getElementById(part.id));
    if (settingsAreStale) for (const form of document.querySelectorAll("[data-settings]")) form.reset();
    settingsAreStale = false;
    showTicks();
    await Promise.all([refreshCharts(), refreshLog()]);
  } catch (error) {
    if (requestNumber === latestRequest) offline.hidden = false;
    if (!(error instanceof TypeError || error instanceof DOMException)) throw error;
  }
}

// A page that is slow to render is refreshed less often.
async function keepRefreshing() {
  const began = performance.now();
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(keepRefreshing, offline.hidden ? Math.max(INTERVAL_MS, 3 * (performance.now() - began)) : INTERVAL_MS);
  }
}

function storeTicks() {
  history.replaceState({ ticked: [...ticked] }, "");
}

function navigate(address, replaces = false) {
  history[replaces ? "replaceState" : "pushState"](history.state, "", address);
  return refresh();
}

function applySettings(form, replaces) {
  const address = new URL(location.href);
  const values = new FormData(form);
  for (const { name } of form.elements) {
    if (values.get(name)) address.searchParams.set(name, values.get(name));
    else address.searchParams.delete(name);
  }
  address.searchParams.delete(form.dataset.resets ?? "");
  return navigate(address, replaces);
}

let typing;
document.addEventListener("input", ({ target }) => {
  if (target.form?.id === "compare") {
    ticked[target.checked ? "add" : "delete"](target.value);
    storeTicks();
    showTicks();
  } else if (target.form?.matches("[data-settings]")) {
    const isTyped = target.type === "search";
    clearTimeout(typing);
    typing = setTimeout(applySettings, isTyped ? DEBOUNCE_MS : 0, target.form, isTyped);
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-settings], #compare")) return;
  event.preventDefault();
  if (form.id === "compare") location.assign(`/compare?${new URLSearchParams([...ticked].map((id) => ["trial", id]))}`);
  else applySettings(form, true);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-stays]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(link.href);
});

addEventListener("popstate", () => {
  clearTimeout(typing);
  settingsAreStale = true;
  storeTicks();
  refresh();
});

localiseTimes(document);
showTicks();
watchActions(refresh);
if (document.querySelector("[data-live]")) {
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  Promise.allSettled([refreshCharts(), refreshLog()]).then(() => setTimeout(keepRefreshing, INTERVAL_MS));
}
