// The address bar holds what is on show, as #/page?name=value, so that it can be bookmarked.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** Leaves out empty values. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} page @param {Query} query */
export const href = (page, query = {}) => `#/${page}${queryString(query)}`;

/** @returns {{ page: string, query: Partial<Record<string, string>> }} */
export function current() {
  const [page, ...rest] = location.hash.slice(2).split("?");
  return { page, query: Object.fromEntries(new URLSearchParams(rest.join("?"))) };
}

/** A link to this page with some values changed. @param {Query} changes */
export function hrefWith(changes) {
  const { page, query } = current();
  return href(page, { ...query, ...changes });
}

/** @param {string} link */
export function go(link) {
  location.hash = link;
}

/** `orders` for `queue://orders`. @param {string} address */
export const nameOf = (address) => address.replace(/^(queue|topic):\/\//, "");
