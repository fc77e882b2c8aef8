// SAP's AMQP client, used as CAP uses it: one sender with no target, and `to` on each message.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const path = require("node:path");
const sap = require("@sap/xb-msg-amqp-v100");
const { test, unique, url } = require("./client");

async function connect(t) {
  const client = new sap.Client({
    net: { host: url.hostname, port: Number(url.port) },
    sasl: { mechanism: "PLAIN", user: "cap", password: "cap" },
  });
  client.connect();
  await once(client, "connected");
  t.after(() => new Promise((resolve) => client.once("disconnected", resolve).disconnect()));
  const out = client.sender("out").attach("");
  await once(out, "ready");
  return {
    emit: (topic, body, type = "application/json") =>
      new Promise((done, failed) => {
        const payload = { chunks: [Buffer.from(JSON.stringify(body))], type };
        out.write({ done, failed, payload, target: { properties: { to: `topic:${topic}` } } });
      }),
    async listen(source) {
      const stream = client.receiver(source).attach(source);
      await once(stream, "subscribed");
      const messages = stream[Symbol.asyncIterator]();
      return async () => (await messages.next()).value;
    },
  };
}

const bodyOf = (message) => JSON.parse(Buffer.concat(message.payload.chunks).toString());
const topicOf = (message) => message.source.properties.to.replace(/^topic:\/*/, "");

test("SAP's client publishes to a topic, and consumes from a queue that subscribes to it", async (t) => {
  const [{ emit, listen }, topic] = [await connect(t), `${unique("cap")}/order/placed`];
  const next = await listen("queue:cap-service");
  await emit(topic, { data: { order: 7 } });
  const first = await next();
  assert.deepEqual([topicOf(first), bodyOf(first)], [topic, { data: { order: 7 } }]);

  // CAP rejects to ask for redelivery, which the queue's on_reject allows.
  first.failed(new Error("the handler failed"));
  const again = await next();
  assert.deepEqual([topicOf(again), again.source.header.deliveryCount], [topic, 1]);
  again.done();
});

test("SAP's client and the Rust client read each other's events", async (t) => {
  const [{ emit, listen }, topic] = [await connect(t), unique("events")];
  const program = path.join(process.env.RUST_EXAMPLES, "events_echo");
  const echo = spawn(program, [url.href, topic, "plain"], { stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => echo.stdin.end());
  await once(echo.stdout, "data");
  const next = await listen(`topic:${topic}/out`);
  const cloudEvent = { id: "1", source: "/cap", specversion: "1.0", type: "placed", data: { order: 7 } };
  for (const [event, type] of [
    [{ data: { order: 7 }, tenant: "acme" }, "application/json"],
    [cloudEvent, "application/cloudevents+json"],
  ]) {
    await emit(`${topic}/in`, event, type);
    const answer = await next();
    assert.deepEqual([topicOf(answer), answer.payload.type, bodyOf(answer)], [`${topic}/out`, type, event]);
    answer.done();
  }
});
