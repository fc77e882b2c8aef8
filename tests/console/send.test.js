const assert = require("node:assert/strict");
const { HOUR, test } = require("./harness.js");

test("a message is sent with its options, and every digit of its properties", async ({ ui, broker }) => {
  await ui.open("send");
  await ui.fill({
    Address: "orders",
    Body: "one\ntwo",
    Properties: '{"n": 9007199254740993}',
    Key: "k",
    Priority: "0",
  });
  await ui.press("Send message");
  await ui.see("Stored as");
  const [{ id, body, key, priority }] = await broker.ready("orders");
  assert.deepEqual([body.text, key, priority], ["one\ntwo", "k", 0]);
  await ui.follow(`message ${id}`);
  await ui.press(`#${id}`);
  await ui.see("9007199254740993", ui.dialog);
});

test(
  "each way to schedule reaches the broker",
  async ({ ui, page, broker }) => {
    await ui.open("send", { address: "q" });
    await ui.fill({ Body: "kept" });
    async function schedule(way, fields) {
      await ui.follow(way);
      await page.locator("[aria-current]", { hasText: way }).waitFor();
      await ui.fill({ ...fields, "Schedule id": way });
      await ui.press("Send message");
      await ui.see("Stored as");
      const [message] = await broker.scheduled({ schedule_id: way });
      assert.equal(message.body.text, "kept");
      return message;
    }
    const before = Date.now();
    const countedFrom = Date.parse((await schedule("After", { Delay: "2h" })).due_at) - 2 * HOUR;
    // The broker rounds up to the next millisecond.
    assert.ok(before <= countedFrom && countedFrom <= Date.now() + 1);
    assert.equal((await schedule("At", { "Due time": "2090-01-01T09:00" })).due_at, "2090-01-01T00:00:00.000Z");
    const { repeat: every } = await schedule("Every", { Period: "1h", "First delay": "1h" });
    assert.deepEqual([every.period, every.remaining], [HOUR, null]);
    assert.match((await schedule("Cron", { "Cron pattern": "0 2 * * *" })).due_at, /T17:00:00/);
  },
  { timezoneId: "Asia/Tokyo" },
);

test("a repeat that is sent again links to the one that is pending", async ({ ui, page, broker }) => {
  await ui.open("send", { address: "q", when: "every" });
  await ui.fill({ Body: "report", Period: "1h", "Schedule id": "job" });
  await ui.press("Send message");
  await ui.see("Stored as");
  await ui.press("Send message");
  await ui.see(", due", page.locator("output"));
  const [first, ...others] = await broker.ready("q");
  assert.deepEqual(others, []);
  await ui.follow(`message ${first.id}`);
  await ui.see("every 1h");
});

test("a refused send says why, and keeps what was typed", async ({ ui, page, broker }) => {
  await ui.open("send", { address: "q", when: "cron" });
  await ui.fill({ Body: "precious", Properties: "{oops", "Cron pattern": "nightly", "Schedule id": "n" });
  await ui.press("Send message");
  await ui.see("The properties are not JSON");
  ui.tolerate(/status of 400/);
  await ui.fill({ Properties: "" });
  await ui.press("Send message");
  await ui.see(/cron/, page.locator("output"));
  assert.equal(await page.getByLabel("Body").inputValue(), "precious");
  assert.deepEqual(await broker.scheduled(), []);
});
