const assert = require("node:assert/strict");
const { once } = require("node:events");
const { bodies, test } = require("./harness.js");

test("a queue is created, paused, resumed and deleted", async ({ ui, broker }) => {
  await ui.open("queues");
  await ui.press("New queue");
  await ui.fill({ Name: "orders" });
  await ui.confirm("Create");
  await ui.press("Pause");
  await ui.see("paused");
  assert.equal((await broker.get("address", { address: "orders" })).paused, true);
  await ui.press("Resume");
  await ui.see(/^Pause$/);
  assert.equal((await broker.get("address", { address: "orders" })).paused, false);

  await broker.send("orders", [{ text: "a" }, { text: "b", after: "1h" }]);
  await ui.refreshed();
  // A refresh can ask for the queue just as it goes.
  ui.tolerate(/status of 404/);
  await ui.press("Delete");
  await ui.see("1 ready and 1 scheduled", ui.dialog);
  await ui.confirm("Delete queue");
  await ui.see("No queues yet");
});

test("the list of queues is filtered as the user types", async ({ ui, page, broker }) => {
  for (const name of ["mail.in", "mail.out", "orders"]) await broker.create(name);
  await ui.open("queues");
  await page.getByLabel("Filter by name").pressSequentially("mail.");
  await ui.rowsAre("mail.in", "mail.out");
  await page.reload();
  await ui.rowsAre("mail.in", "mail.out");
  await ui.follow("Queues", page.getByRole("navigation"));
  await ui.rowsAre("mail.in", "mail.out", "orders");
  assert.equal(await page.getByLabel("Filter by name").inputValue(), "");
});

test("settings are changed and reset", async ({ ui, page, broker }) => {
  await broker.create("orders");
  await ui.open("address", { address: "orders", tab: "settings" });
  for (const [key, value] of Object.entries({ delivery_limit: "3", retry_delay: "45s", subscribe: "a.#, b" })) {
    await ui.press("Edit", ui.row(key));
    await ui.fill({ [key]: value });
    await ui.confirm("Save");
  }
  await ui.press("Edit", ui.row(/^overflow/));
  await page.getByLabel("overflow").selectOption("block");
  await ui.confirm("Save");
  await ui.press("Reset", ui.row("retry_delay"));
  await ui.confirm("Reset");
  const { settings, overrides } = await broker.get("address", { address: "orders" });
  assert.deepEqual(Object.keys(overrides), ["delivery_limit", "overflow", "subscribe"]);
  assert.deepEqual([settings.delivery_limit, settings.overflow, settings.subscribe], [3, "block", ["a.#", "b"]]);

  ui.tolerate(/status of 400/);
  await ui.press("Edit", ui.row("max_size"));
  await ui.fill({ max_size: "lots" });
  await ui.press("Save", ui.dialog);
  await ui.see(/max_size.*lots/, ui.dialog.getByRole("alert"));
});

test("messages are read in full, moved and purged", async ({ ui, broker }) => {
  await broker.create("archive");
  const [long] = await broker.send("orders", [
    { text: `${"x".repeat(5000)}the end` },
    { base64: "/wD+" },
    { text: "third" },
    { text: "later", after: "1h" },
  ]);
  await ui.open("address", { address: "orders" });
  await ui.rowsAre("xxx", "3 B of binary data", "third");
  await ui.press(`#${long}`);
  await ui.see("the end", ui.dialog);
  await ui.confirm("Close");

  await ui.press("Move", ui.row("third"));
  await ui.fill({ "Move to": "archive" });
  await ui.confirm("Move");
  await ui.see("Moved 1 message.");
  await ui.press("Purge all");
  await ui.confirm("Purge");
  await ui.see("No message is waiting");
  assert.deepEqual(bodies(await broker.ready("archive")), ["third"]);
  assert.deepEqual(bodies(await broker.scheduled()), ["later"]);
});

test("a topic gets a subscription, which shows what its selector took", async ({ ui, broker }) => {
  await ui.open("topics");
  await ui.press("New topic");
  await ui.fill({ Name: "prices" });
  await ui.confirm("Create");
  await ui.press("New subscription");
  await ui.fill({ Name: "eu", Selector: "region = 'eu'" });
  await ui.confirm("Create");
  await ui.see("Subscription to");
  await broker.send(
    "topic://prices",
    ["us", "eu"].map((region) => ({ text: `for ${region}`, properties: { region } })),
  );
  await ui.rowsAre("for eu");
  await ui.follow("prices");
  await ui.rowsAre("prices::eu");
});

test("dead letters show why, and are retried", async ({ ui, broker }) => {
  await ui.open("dead-letters");
  await ui.see("No dead letters");
  await broker.deadLetter(
    "hooks",
    ["first", "second", "third"].map((text) => ({ message: { text }, error: `${text} timed out` })),
  );
  await ui.rowsAre("first timed out", "second timed out", "third timed out");
  await ui.see("rejected", ui.row("first"));
  await ui.press("Retry", ui.row("second"));
  await ui.confirm("Retry");
  await ui.rowsAre("first", "third");
  await ui.press("Retry all");
  await ui.confirm("Retry");
  await ui.see("Retried 2 messages.");
  assert.deepEqual(bodies(await broker.ready("hooks")), ["second", "first", "third"]);
});

test("a connection shows its links' credit, and is closed", async ({ ui, broker }) => {
  const client = broker.client("billing-1");
  client.connection.on("connection_error", () => {});
  (await client.consumer("invoices")).link.add_credit(37);
  await ui.open("address", { address: "invoices", tab: "clients" });
  await ui.follow("billing-1");
  await ui.see(/^37$/, ui.row("invoices"));

  ui.tolerate(/status of 404/);
  await ui.press("Close");
  await Promise.all([once(client.connection, "connection_close"), ui.confirm("Close connection")]);
  await ui.see("No client is connected");
});
