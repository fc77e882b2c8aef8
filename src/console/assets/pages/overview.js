import { getAddresses } from "../lib/api.js";
import { now, rates } from "../lib/broker.js";
import { compact, count, duration, plural, size } from "../lib/format.js";
import { href } from "../lib/route.js";
import { addressTable } from "../parts/address-table.js";
import { peerTable } from "../parts/peer-table.js";
import { sparkline } from "../parts/sparkline.js";
import { timelineCard } from "../parts/timeline.js";
import { card, empty, fromNow, heading, linkButton, tiles } from "../parts/widgets.js";

const QUEUES_SHOWN = 6;

/** @param {string} label @param {keyof Overview["counters"]} counter */
function rateTile(label, counter) {
  const history = rates(counter);
  const latest = history.at(-1);
  return { label, value: latest === undefined ? "–" : `${compact(Math.round(latest))}/s`, chart: sparkline(history) };
}

/** @type {import("../main.js").Loader} */
export async function overviewPage({ span }, overview) {
  const known = await getAddresses();
  const fullest = known
    .filter(({ kind }) => kind === "queue")
    .toSorted((a, b) => b.ready + b.scheduled - a.ready - a.scheduled)
    .slice(0, QUEUES_SHOWN);
  const uptime = duration(now() - Date.parse(overview.started_at));
  const content = [
    heading("h1", "Overview", `DueMQ ${overview.version} · up for ${uptime} · holding ${size(overview.bytes)}`),
    tiles([
      {
        label: "Scheduled",
        value: count(overview.scheduled),
        note: overview.next_due_at ? ["next due ", fromNow(overview.next_due_at)] : "none pending",
        link: href("scheduled"),
      },
      {
        label: "Ready",
        value: count(overview.ready - overview.dead_letters),
        note: `${count(overview.unsettled)} with consumers`,
        link: href("queues"),
      },
      {
        label: "Dead letters",
        value: count(overview.dead_letters),
        note: overview.dead_letters ? "to look into" : "all clear",
        link: href("dead-letters"),
      },
      {
        label: "Connections",
        value: count(overview.connections),
        note: plural(overview.consumers, "consumer"),
        link: href("connections"),
      },
    ]),
    tiles([
      rateTile("Sent", "published"),
      rateTile("Falling due", "fired"),
      rateTile("Delivered", "delivered"),
      rateTile("Accepted", "accepted"),
    ]),
    overview.peers.length > 0 && card(heading("h2", "Replication"), peerTable(overview.peers)),
    await timelineCard({ query: { span }, known, pending: overview.scheduled, spanLink: (span) => href("", { span }) }),
    card(
      heading("h2", "Fullest queues", null, linkButton("All queues", href("queues"))),
      fullest.length
        ? addressTable("queue", fullest)
        : empty("No queues yet", "Send a message, and its queue appears here."),
    ),
  ];
  return { title: "Overview", content };
}
