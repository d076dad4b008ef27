// The first page: this node's totals, every cache and list, and what was lately lost in bulk.

import { anchor, badge, byId, heading, make, show, tile } from "./dom.js";
import { count, percent, time } from "./format.js";
import { link } from "./route.js";
import { rate } from "./series.js";
import { showSources, sources } from "./sources.js";
import { answered, saved } from "./traffic.js";

/** @import { Counts, Status } from "./api.js" */
/** @import { Kind } from "./route.js" */
/** @import { Source } from "./sources.js" */

const LOSSES_SHOWN = 8;

/** @type {Record<string, string>} */
const CAUSES = {
  clear: "It was cleared",
  soft_clear: "Its values were marked to be loaded again",
  flush: "Redis was flushed",
  failover: "Redis may have lost writes, and nobody could tell which",
  unanswered: "A node did not answer after Redis failed over",
  long_rollback: "Redis lost more writes than the nodes remember",
  old_node: "A node of an earlier release started it afresh",
  shard: "A shard of Redis changed its server",
  fell_behind: "This node fell behind, and dropped its own copies",
};

/**
 * @param {Status} status
 * @param {Kind} kind
 * @param {string} missing a name in the address that has no page
 */
export function showOverview(status, kind, missing) {
  const what = `${kind === "lists" ? "list" : "cache"} ${JSON.stringify(missing)}`;
  const isUnopened = Object.hasOwn(status.unopened[kind], missing);
  show("unknown", isUnopened ? `The ${what} is not open yet.` : `This node has no ${what}.`);
  byId("unknown").hidden = missing === "";
  const all = sources(status);
  show("totals", ...totals(status, all));
  showSources(all);
  show("losses", ...losses(status.losses));
}

/**
 * @template T
 * @param {T[]} all
 * @param {(one: T) => number} counted
 */
function sum(all, counted) {
  return all.reduce((total, one) => total + counted(one), 0);
}

/**
 * @param {Status} status
 * @param {Source[]} all
 */
function totals(status, all) {
  /** @type {(label: string, tone: string, counted: (counts: Counts) => number) => HTMLElement} */
  const total = (label, tone, counted) => {
    const now = sum(all, ({ recent }) => rate(recent, counted) || 0);
    const ever = sum(all, ({ counts }) => (counts ? counted(counts) : 0));
    return tile(label, tone, count(now), `${count(ever)} since start`);
  };
  const caches = Object.values(status.caches);
  const spared = sum(caches, saved);
  return [
    total("Reads a second", "text", (it) => it.reads),
    total("Queries a second", "origin", (it) => it.queries),
    tile(
      "Queries saved",
      "local",
      percent(spared / sum(caches, answered)),
      `${count(spared)} since start`,
    ),
    total("Refused or failed a second", "refused", (it) => it.refused + it.failed),
  ];
}

/** @param {Status["losses"]} all */
function losses(all) {
  const title = "Entries lost in bulk";
  if (all.length === 0) {
    return [
      heading(title, badge("good", "None")),
      make("p.muted", "None since this node started."),
    ];
  }
  const items = all.slice(0, LOSSES_SHOWN).map(({ cache, cause, times, seconds_ago }) => {
    const ago = seconds_ago < 1 ? "just now" : `${time(seconds_ago)} ago`;
    const when = make(
      "span.muted",
      times > 1 ? ` ${ago}, ${count(times)} times in all` : ` ${ago}`,
    );
    return make(
      "li",
      anchor(link("caches", cache), cache),
      when,
      make("div", CAUSES[cause] ?? cause),
    );
  });
  const more =
    all.length > LOSSES_SHOWN ? [make("p.muted", `And ${all.length - LOSSES_SHOWN} more.`)] : [];
  return [heading(title, badge("plain", count(all.length))), make("ul.events", ...items), ...more];
}
