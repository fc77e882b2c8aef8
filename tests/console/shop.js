// A made-up shop's traffic, for looking at the console.

const { DAY, HOUR, midnight } = require("./harness.js");

const MINUTE = 60_000;
const REGIONS = ["eu", "us", "apac"];

let state = 7;
const random = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
const many = (n, make) => Array.from({ length: n }, (_, index) => make(index));
const between = (low, high) => Math.floor(low + random() * (high - low));

/** A time within `days`, most likely near `peakHour` and in the next few days. */
function around(peakHour, spreadHours, days) {
  for (;;) {
    const day = Math.floor(random() ** 2.2 * days);
    const time = Math.round(midnight(day) + (peakHour + (random() + random() + random() - 1.5) * spreadHours) * HOUR);
    if (time > Date.now() + 5000) return time;
  }
}

function message(name, json, timing) {
  return { json, schedule_id: name, properties: { region: REGIONS[between(0, 3)] }, ...timing };
}

async function seedSchedule(broker) {
  await broker.send(
    "reminders",
    many(9000, (n) =>
      message(
        `booking-${48_200 + n}`,
        { booking: 48_200 + n, channel: n % 3 ? "sms" : "email" },
        { at: around(n % 2 ? 9 : 18, 4.5, 30) },
      ),
    ),
  );
  await broker.send(
    "invoices",
    many(2600, (n) =>
      message(
        `invoice-${7100 + n}`,
        { invoice: 7100 + n, amount: between(12, 900), currency: "EUR" },
        { at: around(n % 3 ? 6 : 14, 1.4, 36) },
      ),
    ),
  );
  await broker.send(
    "carts.expire",
    many(1500, (n) =>
      message(`cart-${90_400 + n}`, { cart: 90_400 + n, items: between(1, 7) }, { after: between(5000, DAY) }),
    ),
  );
  await broker.send(
    "payments.retry",
    many(520, (n) =>
      message(
        `charge-${3300 + n}`,
        { charge: 3300 + n, attempt: between(2, 5) },
        { after: 2000 + Math.floor(random() ** 2.5 * 8 * HOUR) },
      ),
    ),
  );
  await broker.send("reports", [
    message("nightly-report", { report: "sales" }, { cron: "0 2 * * *", timezone: "Europe/Berlin" }),
    message("stock-count", { report: "stock" }, { after: 4 * MINUTE, period: 15 * MINUTE, repeat: -1 }),
  ]);
}

async function seedShop(broker) {
  await seedSchedule(broker);
  await broker.create("topic://prices");
  await broker.create("prices::audit");
  await broker.create("prices::storefront-eu", { selector: "region = 'eu'" });
  await broker.send(
    "topic://prices",
    many(40, (n) => ({ json: { sku: 500 + n, price: between(5, 90) }, properties: { region: REGIONS[n % 3] } })),
  );
  const errors = [
    "503 from the endpoint, after 5 tries",
    "TLS certificate has expired",
    "Timed out after 30 s",
    "410 Gone: the endpoint was removed",
  ];
  await broker.deadLetter(
    "webhooks",
    many(7, (n) => ({ message: { json: { event: "order.paid", order: 61_020 + n } }, error: errors[n % 4] })),
  );
  await broker.send(
    "orders",
    many(36, (n) => ({ json: { order: 61_100 + n, total: between(12, 400) }, key: `account-${between(100, 140)}` })),
  );
  await broker.client("checkout-1").sender("orders");
  await (await broker.client("fulfilment-1").consumer("orders")).take();
  const worker = broker.client("worker-1");
  for (const address of ["reminders", "invoices", "carts.expire", "payments.retry"]) {
    await worker.consumer(address, { credit_window: 100, autoaccept: true });
  }
}

module.exports = { seedShop };
