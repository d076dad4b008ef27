// How a cache's defences stand: the budget, the filter, hot keys, the store and following.

import { badge, heading, make, meter, row, show } from "./dom.js";
import { count, percent, size, time } from "./format.js";
import { lately, rate, steps } from "./series.js";

/** @import { Cache, Filter, Following, Status } from "./api.js" */

/**
 * @param {Status} status
 * @param {Cache} cache
 */
export function showPanels(status, cache) {
  show("budget", ...budget(status, cache.origin));
  show("filter", ...filter(cache.filter));
  show("hot", ...hotKeys(cache.hot_keys));
  show("store", ...store(status, cache));
}

/**
 * A budget belongs to an origin, so this is about all of that origin's caches.
 * @param {Status} status
 * @param {string} origin
 */
function budget(status, origin) {
  const budget = status.origins[origin];
  if (!budget) {
    return [];
  }
  const names = Object.keys(status.caches).filter((name) => status.caches[name]?.origin === origin);
  const recent = names.map((name) => lately(steps((then) => then.caches[name], 10)));
  const busy = recent.reduce((sum, step) => sum + rate(step, (it) => it.query_seconds), 0);
  const queries = recent.reduce((sum, step) => sum + rate(step, (it) => it.queries), 0);
  const fleet = budget.nodes > 1 ? `, of ${budget.concurrency} for ${budget.nodes} nodes` : "";
  const troubles = /** @type {const} */ ([
    [budget.breaker_open, badge("bad", "Origin failing")],
    [budget.waiting > 0, badge("warn", "Spent")],
    [budget.fallback, badge("warn", "Equal share")],
  ]);
  return [
    heading(`Budget of ${origin}`, troubles.find(([is]) => is)?.[1] ?? badge("good", "Has room")),
    meter("origin", Math.max(busy || 0, budget.running) / Math.max(1, budget.share)),
    make(
      "table",
      row("Permits in use", `${budget.running} of ${budget.share}${fleet}`),
      row("Waiting, and refused so far", `${count(budget.waiting)} and ${count(budget.refused)}`),
      row("Mean query", time(busy / queries)),
      row("Rate limit", budget.rate === null ? "None" : `${count(budget.rate)} a second`),
    ),
  ];
}

/** @param {Filter} filter */
function filter(filter) {
  const scan = filter.scanned === null ? [] : [`Scanning: ${count(filter.scanned)} keys so far.`];
  if (filter.state === "off") {
    const why = "It is turned off, or the origin cannot list its keys.";
    return [heading("Filter", badge("plain", "Off")), make("p.muted", why)];
  }
  if (filter.state === "building") {
    const note = [...scan, "Every key passes until it is built."].join(" ");
    return [heading("Filter", badge("warn", "Building")), make("p.muted", note)];
  }
  const open = filter.rejecting
    ? []
    : ["Keys that do not exist still reach the origin, after all others."];
  const parts = filter.sub_filters > 1 ? `, in ${filter.sub_filters} sub-filters` : "";
  return [
    heading("Filter", filter.rejecting ? badge("good", "Rejecting") : badge("warn", "Open")),
    meter("filter", filter.fill / 0.5),
    make(
      "table",
      row("Bits set, where 50% is full", percent(filter.fill)),
      row("Keys", `${count(filter.keys)} in ${size(filter.bytes)}${parts}`),
      row("False positives expected", odds(filter.expected_fp_rate)),
      row("False positives seen", odds(filter.observed_fp_rate)),
    ),
    ...[...open, ...scan].map((note) => make("p.muted", note)),
  ];
}

/** @param {number | null} share */
function odds(share) {
  if (!share) {
    return share === null ? "No absent key yet" : "None";
  }
  return share < 1e-9
    ? "Under 1 in a billion"
    : `1 in ${count(Number((1 / share).toPrecision(2)))}`;
}

/** @param {Cache["hot_keys"]} keys */
function hotKeys(keys) {
  if (keys.length === 0) {
    const why = "No key is read as often as hot_keys.threshold.";
    return [heading("Hot keys", badge("plain", "None")), make("p.muted", why)];
  }
  const most = Math.max(...keys.map((hot) => hot.rate));
  const items = keys.map(({ key, rate, copies, declared }) => {
    const kept = copies > 0 ? `${copies} ${copies > 1 ? "copies" : "copy"}` : "";
    const notes = [`${count(rate)} a second`, kept, declared ? "declared" : ""].filter(Boolean);
    const note = make("span.muted", notes.join(", "));
    return make("li", make("code", key), note, meter("shared", rate / most));
  });
  return [heading("Hot keys", badge("plain", `${keys.length} hot`)), make("ul.hot", ...items)];
}

/**
 * @param {Status} status
 * @param {Cache} cache
 */
function store(status, cache) {
  const shards = (status.store?.shards ?? []).map(({ address, up, full, calls }) => {
    const well = full ? badge("warn", "Full") : `${count(calls)} calls`;
    return row(address, up ? well : badge("bad", "Down"));
  });
  const touch = cache.contact.in_touch ? badge("good", "In touch") : badge("bad", "Out of touch");
  const audit = `${count(cache.mismatches)} of ${count(cache.audits)} differed`;
  return [
    heading("Store and following", status.store ? touch : badge("plain", "One node")),
    make(
      "table",
      row("Store", status.store ? `Redis, ${status.store.kind}` : "Embedded"),
      ...shards,
      row(
        "Local tier",
        `${count(cache.local_entries)} ${cache.local_entries === 1 ? "entry" : "entries"} in ${size(cache.local_bytes)}`,
      ),
      row("Following", following(status.following[cache.origin])),
      row("Writes and invalidations", `${count(cache.writes)} and ${count(cache.invalidations)}`),
      ...(cache.audits > 0 ? [row("Audited hits", audit)] : []),
    ),
  ];
}

/** @param {Following | undefined} following */
function following(following) {
  if (!following) {
    return "Off";
  }
  const lag = following.lag_seconds === null ? "" : `${time(following.lag_seconds)} behind, `;
  const state = following.error ? badge("bad", "Broken") : badge("warn", "Behind");
  const who = following.leading ? "on this node " : "on another node ";
  return make("span", lag, who, following.current ? badge("good", "Current") : state);
}
