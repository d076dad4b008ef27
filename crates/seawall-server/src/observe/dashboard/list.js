// One ranked list: its pages, and the queries for their order.

import { draw } from "./chart.js";
import { anchor, show, tile } from "./dom.js";
import { count, percent, short } from "./format.js";
import { link } from "./route.js";
import { rate, steps } from "./series.js";

/** @import { List } from "./api.js" */

/**
 * @param {string} name
 * @param {List} list
 */
export function showList(name, list) {
  const history = steps((status) => status.lists[name]);
  /** @type {(label: string, tone: string, counted: (list: List) => number) => HTMLElement} */
  const figure = (label, tone, counted) => {
    const now = count(rate(history.at(-1), counted));
    return tile(label, tone, now, `${count(counted(list))} since start`);
  };
  const cache = anchor(link("caches", list.cache), list.cache);
  show("list-summary", `It holds ${list.summary}. Its rows are read through `, cache, ".");
  show(
    "list-tiles",
    figure("Pages a second", "text", (it) => it.reads),
    figure("List queries a second", "origin", (it) => it.queries),
    tile("From memory", "local", percent(list.local_hits / list.reads), "of the pages since start"),
    figure("Refused or failed a second", "refused", (it) => it.refused + it.failed),
  );
  /** @param {(list: List) => number} counted */
  const values = (counted) => history.map((step) => rate(step, counted));
  draw("pages", {
    times: history.map((step) => step.at),
    series: [
      { label: "Pages", tone: "local", style: "wash", values: values((it) => it.reads) },
      { label: "Queries", tone: "origin", style: "line", values: values((it) => it.queries) },
    ],
    format: short,
  });
}
