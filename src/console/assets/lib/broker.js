// Recent readings of the broker's totals, which give its clock and its rates.

const READINGS_KEPT = 90;
/** A rate over less time than this is mostly noise. */
const LEAST_GAP_MS = 700;

/** @type {Overview[]} */
let readings = [];
let clock = Date.now();

/** @param {Overview} overview */
export function record(overview) {
  clock = Date.parse(overview.now);
  readings = readings.filter((old) => old.started_at === overview.started_at && Date.parse(old.now) <= clock);
  const last = readings.at(-1);
  if (!last || clock - Date.parse(last.now) >= LEAST_GAP_MS) readings = [...readings, overview].slice(-READINGS_KEPT);
}

/** The broker's time at the last refresh. Due times go by its clock, not the browser's. */
export const now = () => clock;

/** Messages a second, oldest first. @param {keyof Overview["counters"]} counter */
export const rates = (counter) =>
  readings.slice(1).map((reading, index) => {
    const before = readings[index];
    const seconds = (Date.parse(reading.now) - Date.parse(before.now)) / 1000;
    return (reading.counters[counter] - before.counters[counter]) / seconds;
  });
