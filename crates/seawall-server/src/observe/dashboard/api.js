// What the node says, and the token that it is asked with.

/**
 * @typedef {object} Status
 * @property {string} node
 * @property {string} version
 * @property {number} uptime_seconds
 * @property {string[]} degraded
 * @property {{kind: string, shards: Shard[]} | null} store
 * @property {Record<string, Budget>} origins
 * @property {Record<string, Following>} following
 * @property {Record<string, Cache>} caches
 * @property {Record<string, List>} lists
 * @property {Record<"caches" | "lists", Record<string, string>>} unopened
 * @property {{error: string | null, needs_restart: string[]} | null} config
 * @property {{cache: string, cause: string, times: number, seconds_ago: number}[]} losses
 */

/**
 * What caches and lists both count.
 * @typedef {Record<"reads" | "queries" | "query_seconds" | "refused" | "failed", number> & {
 *   summary: string,
 *   failing: string | null,
 *   refusing: string | null,
 * }} Counts
 */

/** @typedef {Counts & {cache: string, local_hits: number}} List */

/** @typedef {{nodes: Member[], error: string | null}} Fleet */

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} version
 * @property {"up" | "stopped" | "silent"} state
 * @property {number} age_seconds
 * @property {number} faults
 * @property {Record<string, {query: string, reads: number, queries: number, refused: number}>} caches
 */

/** @typedef {{address: string, up: boolean, full: boolean, calls: number}} Shard */

/**
 * @typedef {object} Budget
 * @property {number} concurrency
 * @property {number | null} rate
 * @property {number} nodes
 * @property {number} share
 * @property {boolean} fallback
 * @property {number} running
 * @property {number} waiting
 * @property {number} refused
 * @property {boolean} breaker_open
 */

/**
 * @typedef {object} Following
 * @property {boolean} current
 * @property {boolean} leading
 * @property {number | null} lag_seconds
 * @property {string | null} error
 */

/**
 * @typedef {"local_hits" | "store_hits" | "loaded" | "shared" | "rejected" | "stale" | "refreshes"
 *   | "writes" | "invalidations" | "local_entries" | "local_bytes" | "audits" | "mismatches"} Count
 */

/**
 * @typedef {Counts & Record<Count, number> & {
 *   origin: string,
 *   computed: boolean,
 *   filter: Filter,
 *   contact: {in_touch: boolean},
 *   hot_keys: {key: string, rate: number, copies: number, declared: boolean}[],
 *   latency: {bounds_seconds: number[], counts: number[]},
 * }} Cache
 */

/**
 * @typedef {object} Filter
 * @property {"off" | "building" | "ready"} state
 * @property {boolean} rejecting
 * @property {number} keys
 * @property {number} bytes
 * @property {number} sub_filters
 * @property {number} fill
 * @property {number} expected_fp_rate
 * @property {number | null} observed_fp_rate
 * @property {number | null} scanned
 */

/**
 * @typedef {object} Explanation
 * @property {string} key
 * @property {"off" | "not_ready" | "maybe" | "doubted" | "absent"} gate
 * @property {boolean} hot
 * @property {boolean} flight
 * @property {Entry | null} local
 * @property {Entry | null} store
 * @property {number | null} lease_seconds
 * @property {number} open_writes
 * @property {string | null} store_error
 */

/**
 * @typedef {object} Entry
 * @property {"fresh" | "stale" | "void"} state
 * @property {boolean} absence
 * @property {number} bytes
 * @property {number} age_seconds
 * @property {number} fresh_seconds
 */

const TOKEN = "seawall token";
const PATIENCE_MS = 5000;

/** The node wants a token, or another one. */
export class Locked extends Error {}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string} token */
export function setToken(token) {
  sessionStorage.setItem(TOKEN, token.trim());
}

/** @returns {Promise<Status>} */
export function status() {
  return ask("v1/status");
}

/** @returns {Promise<Fleet>} */
export function fleet() {
  return ask("v1/fleet");
}

/**
 * @param {string} cache
 * @param {string} key
 * @returns {Promise<Explanation>}
 */
export async function explain(cache, key) {
  if (key === "." || key === "..") {
    throw new Error("A browser takes this key for a folder. Ask for it with curl --path-as-is.");
  }
  return ask(`v1/caches/${encodeURIComponent(cache)}/explain/${encodeURIComponent(key)}`);
}

/** @param {string} path relative, so that the page also works under a proxy's prefix */
async function ask(path) {
  const token = sessionStorage.getItem(TOKEN);
  if (token !== null && !/^[ -~]*$/.test(token)) {
    throw new Locked("That is not a token.");
  }
  const response = await fetch(path, {
    headers: token === null ? {} : { authorization: `Bearer ${token}` },
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) {
    throw new Locked("The node did not accept that token.");
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    if (problem.code === "forbidden" && path === "v1/status") {
      throw new Locked("That token may not read.");
    }
    throw new Error(problem.detail ?? `status ${response.status}`);
  }
  return response.json();
}
