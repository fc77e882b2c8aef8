const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const path = require("node:path");
const { promisify } = require("node:util");
const { Client, HOUR, test, unique, url } = require("./client");

const annotated = (body, annotations) => ({ body, message_annotations: annotations });

const spellings = {
  "a number": (due) => due,
  "a Date": (due) => new Date(due),
  "an ISO string": (due) => new Date(due).toISOString(),
};
for (const [name, spell] of Object.entries(spellings)) {
  test(`${name} is a delivery time`, async (t) => {
    const [client, queue, due] = [new Client(t), unique("queue"), Date.now() + 400];
    await client.sendMessages(queue, annotated("later", { "x-opt-delivery-time": spell(due) }));
    assert.equal((await (await client.consumer(queue)).receive()).body, "later");
    assert.ok(Date.now() >= due);
  });
}

test("a time in seconds or in prose is rejected", async (t) => {
  const messages = [Date.now() / 1000, String(new Date())].map((time) => annotated("a", { "x-opt-delivery-time": time }));
  assert.deepEqual(await new Client(t).offer(unique("queue"), ...messages), Array(2).fill("amqp:invalid-field"));
});

test("pipelined sends of one id debounce, and a cancel sees the send before it", async (t) => {
  const [client, queue] = [new Client(t), unique("queue")];
  const schedule = (body, id, delay) => annotated(body, { "x-opt-schedule-id": id, "x-opt-delivery-delay": delay });
  const cancel = (id) => annotated(null, { "x-opt-schedule-cancel": id });
  await client.sendMessages(queue, schedule("a", "save", HOUR), schedule("b", "save", HOUR), schedule("c", "save", 100));
  const outcomes = await client.offer(queue, schedule("d", "other", HOUR), cancel("other"), cancel("other"));
  assert.deepEqual(outcomes, ["accepted", "accepted", "amqp:not-found"]);
  assert.equal((await (await client.consumer(queue)).receive()).body, "c");
  assert.deepEqual(await client.offer(queue, cancel("save")), ["amqp:not-found"]);
});

test("a repeat counts from due time to due time", async (t) => {
  const [client, queue, first] = [new Client(t), unique("queue"), Date.now() + 1500];
  const repeat = { "x-opt-delivery-period": 1000, "x-opt-delivery-repeat": 2, "x-opt-schedule-id": "thrice" };
  await client.sendMessages(queue, annotated("tick", { "x-opt-delivery-time": first, ...repeat }));
  const consumer = await client.consumer(queue);
  for (const due of [first, first + 1000, first + 2000]) {
    const annotations = (await consumer.receive()).message_annotations;
    assert.ok(Date.now() >= due);
    assert.equal(Number(annotations["x-opt-delivery-time"]), due);
    assert.ok("x-opt-schedule-tick" in annotations);
  }
  assert.deepEqual(await client.offer(queue, annotated(null, { "x-opt-schedule-cancel": "thrice" })), ["amqp:not-found"]);
});

test("the example runs, and accepts what it prints", async (t) => {
  const [example, queue] = [path.join(__dirname, "../../../examples/javascript/reminder.js"), unique("queue")];
  const env = { ...process.env, NODE_PATH: path.join(__dirname, "node_modules") };
  const { stdout } = await promisify(execFile)(process.execPath, [example, url.href, queue], { env });
  assert.equal(stdout, "Dentist, moved up\n");
  assert.deepEqual(await (await new Client(t).consumer(queue)).drain(), []);
});
