// rhea with promises, shaped for tests.

const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { on, once } = require("node:events");
const nodeTest = require("node:test");
const rhea = require("rhea");

const url = new URL(process.env.BROKER_URL);
const HOUR = 3_600_000;

const test = (name, body) => nodeTest(name, { timeout: 30_000 }, body);

/** An address that no other test uses. The first word picks its settings in broker.toml. */
const unique = (firstWord) => `${firstWord}.${randomUUID()}`;

/** Resolves once the broker attaches the link; rejects with its error if it refuses. */
async function attached(link, role, terminus) {
  const closed = once(link, `${role}_close`);
  await once(link, `${role}_open`);
  if (!link[terminus]?.address && link.options[terminus]?.address) {
    await closed;
    throw new Error(`${link.error.condition}: ${link.error.description}`);
  }
}

/** Grants credit only when a test asks for a message. */
class Consumer {
  constructor(link) {
    this.link = link;
    this.arrived = [];
    link.on("message", (context) => this.arrived.push(context));
  }

  /** The next message and its unsettled delivery. */
  async take() {
    if (this.arrived.length === 0) {
      if (!this.link.has_credit()) this.link.add_credit(1);
      await once(this.link, "message");
    }
    return this.arrived.shift();
  }

  async receive() {
    const { message, delivery } = await this.take();
    delivery.accept();
    return message;
  }

  /** Accepts all that the broker has now, and returns the bodies. */
  async drain() {
    this.link.add_credit(1000);
    this.link.drain_credit();
    await once(this.link, "receiver_drained");
    this.link.drain = false;
    return this.arrived.splice(0).map(({ message, delivery }) => {
      delivery.accept();
      return message.body;
    });
  }

  async close() {
    this.link.close();
    await once(this.link, "receiver_close");
  }
}

class Client {
  /** A connection that closes when the test ends. */
  constructor(t, options = {}) {
    this.connection = rhea
      .create_container()
      .connect({ host: url.hostname, port: Number(url.port), reconnect: false, ...options });
    t.after(() => this.connection.close());
  }

  async sender(address, options = {}) {
    const link = this.connection.open_sender({ target: { address }, ...options });
    await attached(link, "sender", "target");
    return link;
  }

  async consumer(address, options = {}) {
    const link = this.connection.open_receiver({ source: { address }, credit_window: 0, autoaccept: false, ...options });
    await attached(link, "receiver", "source");
    return new Consumer(link);
  }

  /** Sends the messages without waiting in between, and returns "accepted" or a condition for each. */
  async offer(address, ...messages) {
    const link = await this.sender(address);
    const deliveries = messages.map((message) => link.send(message));
    const settlements = on(link, "settled");
    while (!deliveries.every((delivery) => delivery.remote_settled)) await settlements.next();
    link.close();
    return deliveries.map(({ remote_state: state }) => state.error?.condition ?? state.constructor.composite_type);
  }

  async send(address, ...bodies) {
    await this.sendMessages(address, ...bodies.map((body) => ({ body })));
  }

  async sendMessages(address, ...messages) {
    assert.deepEqual(await this.offer(address, ...messages), Array(messages.length).fill("accepted"));
  }
}

module.exports = { Client, HOUR, test, unique, url };
