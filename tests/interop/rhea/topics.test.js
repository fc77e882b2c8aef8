const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { Client, HOUR, test, unique } = require("./client");

const uniqueTopic = (firstWord = "topic") => `topic://${unique(firstWord)}`;

test("a topic fans out, however it is named", async (t) => {
  const [client, name] = [new Client(t), unique("topic")];
  const subscribers = [
    await client.consumer(`topic://${name}`),
    await client.consumer(`topic:${name}`),
    await client.consumer(name, { source: { address: name, capabilities: ["topic"] } }),
    await client.consumer(name),
  ];
  await client.send(name, "a", "b");
  for (const subscriber of subscribers) assert.deepEqual(await subscriber.drain(), ["a", "b"]);
});

test("a topic ignores priority", async (t) => {
  const [client, topic] = [new Client(t), uniqueTopic()];
  const subscriber = await client.consumer(topic);
  await client.sendMessages(topic, { body: "low", priority: 0 }, { body: "high", priority: 9 });
  assert.deepEqual(await subscriber.drain(), ["low", "high"]);
});

test("topic::name is durable and shared", async (t) => {
  const [client, name] = [new Client(t), unique("topic")];
  await (await client.consumer(`${name}::billing`)).close();
  await client.send(name, "a", "b");
  const [first, second] = [await client.consumer(`${name}::billing`), await new Client(t).consumer(`${name}::billing`)];
  assert.equal((await first.receive()).body, "a");
  assert.deepEqual(await second.drain(), ["b"]);
  assert.deepEqual(await (await client.consumer(`${name}::shipping`)).drain(), []);
});

test("a retry on one subscription leaves the others alone", async (t) => {
  const [client, topic] = [new Client(t), uniqueTopic()];
  const [slow, other] = [await client.consumer(topic), await client.consumer(topic)];
  await client.send(topic, "a");
  const { delivery } = await slow.take();
  const due = Date.now() + 400;
  delivery.modified({ message_annotations: { "x-opt-delivery-time": due } });
  assert.equal((await slow.receive()).body, "a");
  assert.ok(Date.now() >= due);
  assert.deepEqual(await other.drain(), ["a"]);
});

test("a wildcard delivery says which topic it came from", async (t) => {
  const [client, stem] = [new Client(t), unique("topic")];
  const [oneWord, anyWords] = [await client.consumer(`topic://${stem}.*`), await client.consumer(`topic://${stem}.#`)];
  for (const suffix of ["", ".eu", ".eu.fr"]) await client.send(`topic://${stem}${suffix}`, suffix);
  assert.equal((await oneWord.receive()).message_annotations["x-opt-topic"], `${stem}.eu`);
  assert.deepEqual(await oneWord.drain(), []);
  assert.deepEqual(await anyWords.drain(), ["", ".eu", ".eu.fr"]);
});

test("a queue subscribes to a pattern of topics", async (t) => {
  const [client, name] = [new Client(t), unique("audited")];
  await client.send(`topic://${name}`, "login");
  const { body, message_annotations: annotations } = await (await client.consumer("audit")).receive();
  assert.deepEqual([body, annotations["x-opt-topic"]], ["login", name]);
});

test("no subscription gets a scheduled message early, not even a replay", async (t) => {
  const [client, topic] = [new Client(t), uniqueTopic("retained")];
  const subscribers = [await client.consumer(topic), await client.consumer(`${topic}.#`)];
  await client.sendMessages(topic, { body: "later", message_annotations: { "x-opt-delivery-delay": HOUR } }, { body: "now" });
  subscribers.push(await client.consumer(topic, { properties: { start: "first" } }));
  for (const subscriber of subscribers) assert.deepEqual(await subscriber.drain(), ["now"]);
});

test("start replays from the first message, a sequence number or a time", async (t) => {
  const [client, topic] = [new Client(t), uniqueTopic("retained")];
  const from = (start) => client.consumer(topic, { properties: { start } });
  await client.send(topic, "a", "b");
  await sleep(5);
  const beforeC = new Date().toISOString();
  await client.send(topic, "c");

  const replay = await from("first");
  assert.equal((await replay.receive()).body, "a");
  const sequenceOfB = (await replay.receive()).message_annotations["x-opt-sequence-number"];
  assert.deepEqual(await (await from(sequenceOfB)).drain(), ["b", "c"]);
  assert.deepEqual(await (await from(beforeC)).drain(), ["c"]);
  assert.deepEqual(await (await from("next")).drain(), []);
  await assert.rejects(from("yesterday"), /amqp:invalid-field.*start/);
});

test("a subscriber is told that its position is gone, unless it tolerates loss", async (t) => {
  const [client, topic] = [new Client(t), uniqueTopic("retains-two")];
  await client.send(topic, "a");
  const reader = await client.consumer(topic, { properties: { start: "first" } });
  const start = (await reader.receive()).message_annotations["x-opt-sequence-number"];
  await reader.close();
  await client.send(topic, "b", "c", "d");

  await assert.rejects(client.consumer(topic, { properties: { start } }), /amqp:/);
  const tolerant = await client.consumer(topic, { properties: { start, "loss-tolerant": true } });
  assert.deepEqual(await tolerant.drain(), ["c", "d"]);
});

test("a subscriber that lags too far holds back publishers", async (t) => {
  const [client, topic] = [new Client(t), uniqueTopic("lags-two")];
  const subscriber = await client.consumer(topic);
  await client.send(topic, "a", "b");
  assert.deepEqual(await client.offer(topic, { body: "c" }), ["amqp:resource-limit-exceeded"]);
  assert.deepEqual(await subscriber.drain(), ["a", "b"]);
  await client.send(topic, "d");
});
