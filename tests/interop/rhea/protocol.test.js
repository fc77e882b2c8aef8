const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");
const { setTimeout: sleep } = require("node:timers/promises");
const rhea = require("rhea");
const { Client, test, unique } = require("./client");

test("a thousand pipelined messages keep their order", async (t) => {
  const [client, queue] = [new Client(t), unique("queue")];
  const bodies = Array.from({ length: 999 }, (_, number) => number);
  await client.send(queue, ...bodies);
  assert.deepEqual(await (await client.consumer(queue)).drain(), bodies);
});

test("a large message crosses small frames", async (t) => {
  const [client, queue] = [new Client(t, { max_frame_size: 4096 }), unique("queue")];
  const content = randomBytes(2_000_000);
  await client.send(queue, rhea.message.data_section(content));
  const { body } = await (await client.consumer(queue)).receive();
  assert.ok(content.equals(body.content));
});

test("a footer, which rhea writes before the body, is kept", async (t) => {
  const [client, queue] = [new Client(t), unique("queue")];
  (await client.sender(queue)).send({ body: "signed", footer: { signature: "abc" } });
  const { body, footer } = await (await client.consumer(queue)).receive();
  assert.deepEqual([body, footer], ["signed", { signature: "abc" }]);
});

test("presettled both ways", async (t) => {
  const [client, queue] = [new Client(t, { username: "any", password: "thing" }), unique("queue")];
  (await client.sender(queue, { snd_settle_mode: 1 })).send({ body: "once" });
  const { message, delivery } = await (await client.consumer(queue, { snd_settle_mode: 1 })).take();
  assert.deepEqual([message.body, delivery.remote_settled], ["once", true]);
});

test("heartbeats keep a quiet connection", async (t) => {
  const client = new Client(t, { idle_time_out: 1500 });
  await once(client.connection, "connection_open");
  await sleep(4000);
  assert.ok(client.connection.is_open());
  await client.send(unique("queue"), "still here");
});

test("request and reply by a dynamic source and the anonymous relay", async (t) => {
  const [requester, server, queue] = [new Client(t), new Client(t), unique("queue")];
  const replies = await requester.consumer(undefined, { source: { dynamic: true } });
  await requester.sendMessages(queue, { body: "ping", reply_to: replies.link.source.address });
  const { reply_to: to } = await (await server.consumer(queue)).receive();
  await server.sendMessages(undefined, { to, body: "pong" });
  assert.equal((await replies.receive()).body, "pong");

  await replies.close();
  assert.deepEqual(await server.offer(undefined, { to, body: "late" }), ["amqp:not-found"]);
  await assert.rejects(server.sender(to), /amqp:not-found/);
});

test("an exclusive queue refuses a second consumer", async (t) => {
  const [client, queue] = [new Client(t), unique("exclusive")];
  const first = await client.consumer(queue);
  await assert.rejects(client.consumer(queue), /amqp:resource-locked/);
  await first.close();
  await client.send(queue, "a");
  assert.deepEqual(await (await client.consumer(queue)).drain(), ["a"]);
});

test("a full queue rejects what does not fit", async (t) => {
  const outcomes = await new Client(t).offer(unique("holds-two"), { body: "a" }, { body: "b" }, { body: "c" });
  assert.deepEqual(outcomes, ["accepted", "accepted", "amqp:resource-limit-exceeded"]);
});

test("a rejected message goes to the dead-letter queue", async (t) => {
  const [client, queue] = [new Client(t), unique("queue")];
  await client.send(queue, "poison");
  (await (await client.consumer(queue)).take()).delivery.reject();
  assert.equal((await (await client.consumer(`${queue}.dlq`)).receive()).body, "poison");
});
