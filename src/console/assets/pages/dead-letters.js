import { get, getAddresses } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { current, href, hrefWith } from "../lib/route.js";
import { readyList } from "../parts/ready-list.js";
import { card, empty, heading, segments } from "../parts/widgets.js";

const title = "Dead letters";

/** @type {import("../main.js").Loader} */
export async function deadLettersPage(query) {
  const top = heading("h1", title, "Messages that were rejected, ran out of attempts or expired.");
  const queues = (await getAddresses({ dead_letters: true })).filter(
    (info) => info.ready > 0 || info.address === query.address,
  );
  const address = query.address ?? queues[0]?.address;
  if (!address)
    return { title, content: [top, card(empty("No dead letters", "No dead-letter or expiry queue holds a message."))] };

  // Stay with this queue, even when it empties or another fills.
  if (current().page === "dead-letters" && !current().query.address)
    history.replaceState(null, "", hrefWith({ address }));
  /** @type {AddressDetail} */
  const detail = await get("api/address", { address });
  const choices = queues.map((info) => ({
    name: `${info.name} · ${count(info.ready)}`,
    link: href("dead-letters", { address: info.address }),
    chosen: info.address === address,
  }));
  return {
    title,
    content: [top, h("div", {}, segments("Queues", choices)), await readyList(detail, query, detail.name)],
  };
}
