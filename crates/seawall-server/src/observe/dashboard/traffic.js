// A cache's reads: how many, where they ended, how long they took and what the origin saw.

import { draw } from "./chart.js";
import { make, meter, row, show, tile, toned } from "./dom.js";
import { count, percent, short, time } from "./format.js";
import { lately, quantile, rate } from "./series.js";

/** @import { Cache } from "./api.js" */
/** @import { Series } from "./chart.js" */
/** @import { Step } from "./series.js" */

/** @typedef {(cache: Cache) => number} Counted */

/**
 * Every read ends in one of these. The chart stacks them in this order.
 * @type {{label: string, tone: string, counted: Counted}[]}
 */
const ENDS = [
  { label: "Local", tone: "local", counted: (cache) => cache.local_hits },
  { label: "Store", tone: "store", counted: (cache) => cache.store_hits },
  { label: "Filter", tone: "filter", counted: (cache) => cache.rejected },
  { label: "Stale", tone: "stale", counted: (cache) => cache.stale },
  { label: "Shared flight", tone: "shared", counted: (cache) => cache.shared },
  { label: "Origin", tone: "origin", counted: (cache) => cache.loaded - cache.shared },
  { label: "Refused", tone: "refused", counted: (cache) => cache.refused },
  { label: "Failed", tone: "failed", counted: (cache) => cache.failed },
];

/** @type {Counted} */
const reads = (cache) => cache.reads;

/** @type {Counted} */
const queries = (cache) => cache.queries;

/** @type {Counted} */
export const answered = (cache) => cache.reads - cache.refused - cache.failed;

/**
 * The answered reads that cost no query. A query that failed answered none, so it takes nothing away.
 * @type {Counted}
 */
export const saved = (cache) => {
  const queried = Math.min(cache.queries, cache.loaded - cache.shared + cache.refreshes);
  return Math.max(0, answered(cache) - queried);
};

/** @param {Cache} cache */
function workOf(cache) {
  return cache.computed ? "Computations" : "Origin queries";
}

/**
 * @param {Cache} cache
 * @param {Step[]} steps
 */
export function showTraffic(cache, steps) {
  show("summary", `${cache.summary[0]?.toUpperCase()}${cache.summary.slice(1)}.`);
  show("reads-title", `Reads and ${workOf(cache).toLowerCase()}`);
  show("queries-title", workOf(cache));
  show("tiles", ...tiles(cache, steps));
  const ends = ENDS.map(({ label, tone, counted }) => {
    const share = counted(cache) / cache.reads;
    const name = toned(tone, make("span.dot", label));
    return row(name, meter(tone, share), count(counted(cache)), make("span.muted", percent(share)));
  });
  show("ends", make("table.bars", ...ends));
}

/** @param {Step[]} steps */
export function drawTraffic(steps) {
  const times = steps.map((step) => step.at);
  /** @type {(label: string, tone: string, style: Series["style"], counted: Counted) => Series} */
  const rates = (label, tone, style, counted) => {
    return { label, tone, style, values: steps.map((step) => rate(step, counted)) };
  };
  /** @type {(label: string, tone: string, share: number) => Series} */
  const latency = (label, tone, share) => {
    const values = steps.map((_, index) => quantile(lately(steps, index), share));
    return { label, tone, style: "line", values };
  };
  const ends = ENDS.map(({ label, tone, counted }) => rates(label, tone, "stack", counted));
  draw("reads", {
    times,
    series: [...ends, rates("Queries", "text", "line", queries)],
    format: short,
  });
  draw("queries", { times, series: [rates("a second", "origin", "wash", queries)], format: short });
  draw("latency", {
    times,
    series: [latency("p50", "local", 0.5), latency("p99", "filter", 0.99)],
    format: time,
    logarithmic: true,
  });
}

/**
 * @param {Cache} cache
 * @param {Step[]} steps
 */
function tiles(cache, steps) {
  const [last, recent] = [steps.at(-1), lately(steps)];
  const [p50, p99] = [time(quantile(recent, 0.5)), time(quantile(recent, 0.99))];
  return [
    tile("Reads a second", "text", count(rate(last, reads)), `${count(cache.reads)} since start`),
    tile(
      `${workOf(cache)} a second`,
      "origin",
      count(rate(last, queries)),
      `${count(cache.queries)} since start`,
    ),
    tile(
      cache.computed ? "Computations saved" : "Queries saved",
      "local",
      percent(saved(cache) / answered(cache)),
      `${count(saved(cache))} since start`,
    ),
    tile("Read latency, p99", "text", p99, `p50 ${p50}`),
  ];
}
