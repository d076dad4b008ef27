// What a read of one key would get, and what each tier holds for it.

import { explain } from "./api.js";
import { byId, make, show } from "./dom.js";
import { size, time } from "./format.js";

/** @import { Entry, Explanation } from "./api.js" */

const FILTER = {
  off: "There is none",
  not_ready: "It is still being built",
  maybe: "The key may exist",
  doubted: "It does not know the key, but is not set to turn reads away",
  absent: "The key does not exist",
};

/** Only the answer to the latest question is shown. */
let asked = 0;

/** @type {number | undefined} */
let answeredAt;

/**
 * @param {string} cache
 * @param {boolean} computed
 * @param {string} key
 */
export async function showExplanation(cache, computed, key) {
  const turn = ++asked;
  const parts = await explain(cache, key).then(
    (found) => describe(found, computed),
    (error) => [make("p", error.message)],
  );
  if (turn === asked) {
    answeredAt = performance.now();
    show("explanation", ...parts);
    showExplanationsAge(undefined);
    byId("answer").scrollIntoView({ block: "nearest" });
  }
}

/** @param {number | undefined} nodeStartedAt at the earliest, by this page's clock */
export function showExplanationsAge(nodeStartedAt) {
  if (answeredAt === undefined) {
    return show("explained");
  }
  const seconds = Math.floor((performance.now() - answeredAt) / 1000);
  const restarted = (nodeStartedAt ?? 0) > answeredAt ? ", before the node restarted" : "";
  show("explained", seconds < 1 ? "As of now." : `As of ${time(seconds)} ago${restarted}.`);
}

export function clearExplanation() {
  asked++;
  answeredAt = undefined;
  show("explanation");
}

/**
 * @param {Explanation} found
 * @param {boolean} computed
 */
function describe(found, computed) {
  const isUnknown = found.store_error !== null;
  const activity = [
    found.flight && "This node is loading it",
    found.lease_seconds !== null &&
      `A node may load it alone for ${time(found.lease_seconds)} more`,
    found.open_writes > 0 && `Writes under way: ${found.open_writes}`,
    isUnknown && (found.flight ? "Other nodes are unknown" : "Unknown"),
  ];
  const facts = {
    "In this node's memory": entry(found.local) + (found.hot ? ". The key is hot" : ""),
    "In Redis": isUnknown ? `Unknown: ${found.store_error}` : entry(found.store),
    "Filter of known keys": FILTER[found.gate],
    "Loads and writes": activity.filter(Boolean).join(". ") || "No load or write is under way",
  };
  const parts = Object.entries(facts).map(([name, fact]) => {
    return make("div", make("dt.muted", name), make("dd", fact));
  });
  const key = make("code", JSON.stringify(found.key));
  return [make("p.lead", "A read of ", key, ` ${outcome(found, computed)}.`), make("dl", ...parts)];
}

/**
 * What a read would get, and why.
 * @param {Explanation} found
 * @param {boolean} computed
 */
function outcome({ local, store, gate, store_error }, computed) {
  const tiers = /** @type {const} */ ([
    [local, "this node's memory"],
    [store, "Redis"],
  ]);
  const [fresh, place] = tiers.find(([entry]) => entry?.state === "fresh") ?? [];
  const renewal = computed ? "computed again" : "loaded again";
  if (fresh) {
    return fresh.absence
      ? `would be told that there is no such key, since ${place} remembers that`
      : `would get a value that is ${time(fresh.age_seconds)} old, since it is fresh in ${place}`;
  }
  if (tiers.some(([entry]) => entry?.state === "stale")) {
    return `may get an old value while it is ${renewal}, since the one that is held is no longer fresh`;
  }
  if (gate === "absent") {
    return "would be told that there is no such key, since the filter has never seen it";
  }
  const why = store_error === null ? "no value is held for it" : "Redis cannot be asked for it";
  return `${computed ? "would have to compute it" : "would query the origin"}, since ${why}`;
}

/** @param {Entry | null} entry */
function entry(entry) {
  if (!entry) {
    return "Nothing";
  }
  const what = entry.absence
    ? "A note that there is no such key"
    : `A value of ${size(entry.bytes)}`;
  const state = {
    fresh: `fresh for ${time(entry.fresh_seconds)}`,
    stale: `stale since ${time(-entry.fresh_seconds)} ago`,
    void: "never to be served again",
  };
  return `${what}, ${time(entry.age_seconds)} old, ${state[entry.state]}`;
}
