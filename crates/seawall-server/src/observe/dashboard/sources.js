// The table of every cache and list, with those that load the database most at the top.

import { anchor, badge, byId, input, make, meter, show } from "./dom.js";
import { short } from "./format.js";
import { link } from "./route.js";
import { lately, rate, steps } from "./series.js";

/** @import { Counts, Status } from "./api.js" */
/** @import { Kind } from "./route.js" */
/** @import { Step } from "./series.js" */

/**
 * @typedef {object} Source
 * @property {Kind} kind
 * @property {string} name
 * @property {string} about its kind and its origin
 * @property {Counts | undefined} counts none if it has never been opened
 * @property {Step<Counts> | undefined} recent
 * @property {string | undefined} unopened
 */

/** Rates are taken over this many seconds, so that the order holds still long enough to be read. */
const WINDOW = 10;

/**
 * Rows are kept, so that a tap on a link is not lost to a refresh.
 * @type {Map<string, HTMLElement>}
 */
let rows = new Map();

/**
 * @param {Status} status
 * @returns {Source[]}
 */
export function sources(status) {
  return /** @type {Kind[]} */ (["caches", "lists"]).flatMap((kind) => {
    const [opened, unopened] = [status[kind], status.unopened[kind]];
    return Object.keys({ ...opened, ...unopened }).map((name) => {
      const all = steps((then) => /** @type {Counts | undefined} */ (then[kind][name]), WINDOW);
      return {
        kind,
        name,
        about: about(status, kind, name),
        counts: Object.hasOwn(opened, name) ? opened[name] : undefined,
        recent: lately(all, all.length - 1, WINDOW),
        unopened: Object.hasOwn(unopened, name) ? unopened[name] : undefined,
      };
    });
  });
}

/**
 * @param {Status} status
 * @param {Kind} kind
 * @param {string} name
 */
function about(status, kind, name) {
  const [cache, list] = [status.caches[name], status.lists[name]];
  if (kind === "lists") {
    return list ? `list of ${list.cache}` : "list";
  }
  return cache?.computed ? "computed" : (cache?.origin ?? "");
}

/** @param {Source} source the queries that it keeps running, on average */
function load({ recent }) {
  return rate(recent, (it) => it.query_seconds) || 0;
}

/** @param {Source[]} all */
export function showSources(all) {
  const wanted = input("search").value.trim().toLowerCase();
  const found = all.filter(({ name, about }) => `${name} ${about}`.toLowerCase().includes(wanted));
  /** @param {Source} source */
  const spent = (source) => source.counts?.query_seconds ?? 0;
  found.sort((a, b) => load(b) - load(a) || spent(b) - spent(a) || a.name.localeCompare(b.name));
  const most = Math.max(...all.map(load));
  rows = new Map(found.map((source) => [link(source.kind, source.name), line(source, most)]));
  const body = byId("sources");
  for (const [index, row] of [...rows.values()].entries()) {
    if (body.children[index] !== row) {
      body.insertBefore(row, body.children[index] ?? null);
    }
  }
  while (body.children.length > rows.size) {
    body.lastElementChild?.remove();
  }
  const units = `Each has its rate a second over the last ${WINDOW} s, and its total on this node.`;
  show("sources-note", found.length > 0 ? units : "No cache or list has that in its name.");
}

/**
 * @param {Source} source
 * @param {number} most the greatest load of any
 */
function line(source, most) {
  const { kind, name, counts, recent } = source;
  const href = link(kind, name);
  const title =
    rows.get(href)?.firstElementChild ?? make("th", anchor(href, name), make("small.muted"));
  title.lastElementChild?.replaceChildren(source.about);
  /** @type {(cell: string, counted: (counts: Counts) => number) => HTMLElement} */
  const figure = (cell, counted) => {
    const total = make("small.muted", short(counts ? counted(counts) : Number.NaN));
    return make(cell, short(rate(recent, counted)), total);
  };
  const busy = make("small.muted", `${load(source).toFixed(2)} queries at once`);
  const row = rows.get(href) ?? make("tr", title);
  while (title.nextSibling) {
    title.nextSibling.remove();
  }
  row.append(
    make("td", state(source)),
    figure("td", (it) => it.reads),
    figure("td", (it) => it.queries),
    make("td.roomy", meter("origin", load(source) / most), busy),
    figure("td.roomy", (it) => it.refused),
    figure("td.roomy", (it) => it.failed),
    figure("td.narrow", (it) => it.refused + it.failed),
  );
  return row;
}

/** @param {Source} source */
function state({ unopened, counts }) {
  const states = /** @type {const} */ ([
    [unopened, "bad", "Not open"],
    [counts?.failing, "bad", "Failing"],
    [counts?.refusing, "warn", "Refusing"],
  ]);
  const [why, mood, text] = states.find(([why]) => why) ?? ["", "good", "OK"];
  const shown = badge(mood, text);
  shown.title = why ?? "";
  return shown;
}
