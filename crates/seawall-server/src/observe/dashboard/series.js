// Turns the node's counts, which run from its start, into rates over the last minutes.

/** @import { Cache, Status } from "./api.js" */

/** @typedef {{at: number, status: Status}} Sample `at` is in seconds */

/**
 * @template [T=Cache]
 * @typedef {{at: number, seconds: number, now: T, before: T}} Step
 */

export const LONGEST_SECONDS = 300;

/** The steps that a point of latency is taken over, since only some reads are timed. */
const LATENCY_STEPS = 5;

/** @type {Sample[]} */
let samples = [];

/** @param {Status} status */
export function record(status) {
  const at = performance.now() / 1000;
  const restarted = status.uptime_seconds < (samples.at(-1)?.status.uptime_seconds ?? 0);
  samples = restarted ? [] : samples.filter((sample) => at - sample.at < LONGEST_SECONDS);
  samples.push({ at, status });
}

/**
 * What happened to a cache or a list between each sample and the next.
 * @template T
 * @param {(status: Status) => T | undefined} pick
 * @param {number} most how many of the latest steps are wanted
 * @returns {Step<T>[]}
 */
export function steps(pick, most = samples.length) {
  return samples.slice(-most - 1).flatMap(({ at, status }, index, all) => {
    const earlier = all[index - 1];
    const [now, before] = [pick(status), earlier && pick(earlier.status)];
    return earlier && now && before ? [{ at, seconds: at - earlier.at, now, before }] : [];
  });
}

/**
 * @template T
 * @param {Step<T> | undefined} step
 * @param {(counts: T) => number} counted
 */
export function rate(step, counted) {
  return step ? Math.max(0, counted(step.now) - counted(step.before)) / step.seconds : Number.NaN;
}

/**
 * The step at `index`, together with the few before it.
 * @template T
 * @param {Step<T>[]} all
 * @param {number} index
 * @param {number} length
 * @returns {Step<T> | undefined}
 */
export function lately(all, index = all.length - 1, length = LATENCY_STEPS) {
  const [first, last] = [all[Math.max(0, index + 1 - length)], all[index]];
  const seconds = first && last ? last.at - first.at + first.seconds : 0;
  return first && last && { ...last, seconds, before: first.before };
}

/**
 * The seconds within which this share of the step's timed reads were answered.
 * @param {Step | undefined} step
 * @param {number} share
 */
export function quantile(step, share) {
  if (!step) {
    return Number.NaN;
  }
  const { bounds_seconds: bounds, counts } = step.now.latency;
  const fresh = counts.map((count, index) => count - (step.before.latency.counts[index] ?? 0));
  let rank = share * fresh.reduce((sum, count) => sum + count, 0);
  for (const [index, count] of fresh.entries()) {
    if (count > 0 && rank <= count) {
      const low = bounds[index - 1] ?? 0;
      return low + (((bounds[index] ?? low) - low) * rank) / count;
    }
    rank -= count;
  }
  return Number.NaN;
}
