// Asks the node for its status once a second, and shows what the address names.

import { fleet, hasToken, Locked, setToken, status } from "./api.js";
import { anchor, badge, byId, input, make, show } from "./dom.js";
import { clearExplanation, showExplanation, showExplanationsAge } from "./explain.js";
import { showFleet } from "./fleet.js";
import { time } from "./format.js";
import { showList } from "./list.js";
import { showOverview } from "./overview.js";
import { showPanels } from "./panels.js";
import { named } from "./route.js";
import { record, steps } from "./series.js";
import { drawTraffic, showTraffic } from "./traffic.js";

/** @import { Status } from "./api.js" */

const PERIOD_MS = 1000;
const FLEET_PERIOD_MS = 2000;

/** Figures of this age have missed an answer, and are marked as old. */
const OLD_MS = 1800;

const VIEWS = ["overview", "board", "list"];

/** @type {{status: Status, at: number} | undefined} */
let latest;

/** Why the last question got no status, if it got none. */
let silence = "";
let fleetAskedAt = Number.NEGATIVE_INFINITY;

async function poll() {
  const started = performance.now();
  try {
    latest = { status: await status(), at: performance.now() };
    record(latest.status);
    silence = "";
  } catch (error) {
    if (error instanceof Locked) {
      return lock(hasToken() ? error.message : "");
    }
    silence = error instanceof Error ? error.message : String(error);
  }
  setTimeout(poll, Math.max(PERIOD_MS / 2, started + PERIOD_MS - performance.now()));
  render();
}

/** @param {string} why */
function lock(why) {
  latest = undefined;
  silence = "";
  for (const id of [...VIEWS, "faults", "age"]) {
    byId(id).hidden = true;
  }
  for (const id of ["health", "place", "node"]) {
    show(id);
  }
  if (why) {
    show("login-note", why);
  }
  byId("login").hidden = false;
  input("token").focus();
}

/** It runs by the clock, since a node that is frozen gives no answer to run it by. */
function showHealth() {
  if (!latest && !silence) {
    return;
  }
  const age = latest ? performance.now() - latest.at : 0;
  const isOld = silence !== "" || age > OLD_MS;
  const since = latest
    ? ` These figures are ${time(Math.max(1, Math.round(age / 1000)))} old.`
    : "";
  show("age", `The node gives no status${silence && ` (${silence})`}.${since}`);
  byId("age").hidden = !isOld;
  document.body.classList.toggle("old", isOld);
  const isDegraded = (latest?.status.degraded.length ?? 0) > 0;
  const health = isDegraded ? badge("warn", "Degraded") : badge("good", "Healthy");
  show("health", isOld ? badge("bad", "No answer") : health);
  showExplanationsAge(latest && latest.at - 1000 * (latest.status.uptime_seconds + 1));
}

/** @param {Status} status */
function showFaults({ degraded, config }) {
  const faults = [...degraded];
  if (config?.error) {
    faults.push(`the latest reload failed, and the old config is in use: ${config.error}`);
  }
  if (config?.needs_restart.length) {
    faults.push(`a restart is needed to apply ${config.needs_restart.join(", ")}`);
  }
  show("faults", ...faults.map((fault) => make("li", fault)));
  byId("faults").hidden = faults.length === 0;
}

function render() {
  showHealth();
  if (!latest) {
    return;
  }
  const [{ status }, { kind, name }] = [latest, named()];
  const isKnown = Object.hasOwn(status[kind], name);
  const cache = isKnown && kind === "caches" ? status.caches[name] : undefined;
  const list = isKnown && kind === "lists" ? status.lists[name] : undefined;
  const view = (cache && "board") ?? (list && "list") ?? "overview";
  for (const id of VIEWS) {
    byId(id).hidden = id !== view;
  }
  showFaults(status);
  show("place", anchor("#", "Overview", !isKnown), ...(isKnown ? [make("b", name)] : []));
  show("node", `${status.node}, ${status.version}, up ${time(Math.max(1, status.uptime_seconds))}`);
  if (cache) {
    const history = steps((all) => all.caches[name]);
    showTraffic(cache, history);
    showPanels(status, cache);
    // Last, since the panels beside a chart decide its height.
    drawTraffic(history);
  } else if (list) {
    showList(name, list);
  } else {
    showOverview(status, kind, name);
    askForFleet();
  }
}

/** The node asks its store for this, so a slow answer must hold up nothing else. */
async function askForFleet() {
  if (performance.now() - fleetAskedAt > FLEET_PERIOD_MS) {
    fleetAskedAt = performance.now();
    await fleet().then(showFleet, () => {});
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  setToken(input("token").value);
  input("token").value = "";
  byId("login").hidden = true;
  poll();
};

byId("explain").onsubmit = (event) => {
  event.preventDefault();
  const { name } = named();
  showExplanation(name, latest?.status.caches[name]?.computed ?? false, input("key").value);
};

input("search").oninput = render;
window.onresize = render;
window.onhashchange = () => {
  clearExplanation();
  render();
  window.scrollTo(0, 0);
};

setInterval(showHealth, PERIOD_MS / 4);
if ("locked" in document.body.dataset && !hasToken()) {
  lock("");
} else {
  poll();
}
