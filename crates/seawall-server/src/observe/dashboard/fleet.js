// The nodes that share this one's store, each as it last reported.

import { badge, heading, make, row, show } from "./dom.js";
import { short, time } from "./format.js";

/** @import { Fleet, Member } from "./api.js" */

const COUNTS = /** @type {const} */ (["reads", "queries", "refused"]);

/** @param {Fleet} fleet */
export function showFleet({ nodes, error }) {
  const up = nodes.filter((node) => node.state === "up");
  const lines = nodes.map((node, index) => {
    const about = make("small.muted", index === 0 ? `${node.version}, this node` : node.version);
    return row(make("span", node.name, about), state(node), ...totals([node]));
  });
  const all = up.length > 1 ? [row(make("b", "All that are up"), "", ...totals(up))] : [];
  const names = ["Node", "State", "Reads", "Queries", "Refused"].map((name) => make("th", name));
  const table = make(
    "table.grid-table",
    make("thead", make("tr", ...names)),
    make("tbody", ...lines, ...all),
  );
  const notes = [error && `The other nodes are not known, since ${error}`, ...differences(up)];
  const known = error ? badge("warn", "Unknown") : badge("plain", `${up.length} up`);
  show(
    "fleet",
    heading("Nodes", known),
    table,
    ...notes.flatMap((it) => (it ? [make("p.muted", it)] : [])),
  );
}

/** @param {Member[]} nodes the counts are since each one's start */
function totals(nodes) {
  const caches = nodes.flatMap((node) => Object.values(node.caches));
  return COUNTS.map((name) => short(caches.reduce((sum, cache) => sum + cache[name], 0)));
}

/** @param {Member} node */
function state({ state, faults, age_seconds }) {
  if (state === "up") {
    return faults > 0 ? badge("warn", "Degraded") : badge("good", "Up");
  }
  const mark = state === "stopped" ? badge("plain", "Stopped") : badge("bad", "Silent");
  return make("span", mark, make("small.muted", `as of ${time(Math.max(1, age_seconds))} ago`));
}

/**
 * What shows that a rolling change is under way, or was left half done.
 * @param {Member[]} nodes
 */
function differences(nodes) {
  const names = new Set(nodes.flatMap((node) => Object.keys(node.caches)));
  return [...names].sort().flatMap((name) => {
    const lacking = nodes.filter((node) => !Object.hasOwn(node.caches, name));
    if (lacking.length > 0) {
      return [`Cache ${name} is not on ${lacking.map((node) => node.name).join(", ")}.`];
    }
    const queries = new Set(nodes.map((node) => node.caches[name]?.query));
    return queries.size > 1 ? [`Not every node has the same query for ${name}.`] : [];
  });
}
