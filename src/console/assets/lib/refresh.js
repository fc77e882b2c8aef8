// Keeps the page fresh while it is in view.

const PERIOD_MS = 1000;
/** A slow refresh earns the broker a rest this many times as long. */
const REST_FACTOR = 3;
const LONGEST_REST_MS = 10_000;

/** @type {(isLatest: () => boolean) => Promise<void>} */
let load;
let latest = 0;
let timer = 0;

/** Loads now, in place of any load that is under way. */
export async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  if (document.hidden) return;
  const started = performance.now();
  await load(() => turn === latest);
  const took = performance.now() - started;
  const rest = Math.min(Math.max(PERIOD_MS - took, took * REST_FACTOR), LONGEST_REST_MS);
  if (turn === latest) timer = setTimeout(refresh, rest);
}

/** @param {typeof load} loader Must show nothing once it is no longer the latest. */
export function keepFresh(loader) {
  load = loader;
  document.addEventListener("visibilitychange", refresh);
  addEventListener("hashchange", refresh);
  refresh();
}
