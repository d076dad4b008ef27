// What the address names: a cache, a list, or with nothing the overview.

/** @typedef {"caches" | "lists"} Kind */

/** No cache's name has a slash. */
const LIST = "list/";

/**
 * @param {Kind} kind
 * @param {string} name
 */
export function link(kind, name) {
  return `#${kind === "lists" ? LIST : ""}${encodeURIComponent(name)}`;
}

/** @returns {{kind: Kind, name: string}} the name is empty for the overview */
export function named() {
  const path = location.hash.slice(1);
  const kind = path.startsWith(LIST) ? "lists" : "caches";
  const escaped = path.slice(kind === "lists" ? LIST.length : 0);
  try {
    return { kind, name: decodeURIComponent(escaped) };
  } catch {
    return { kind, name: escaped };
  }
}
