// The real binary on loopback, with a journal of its own.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

// The AMQP client wants a default; each test gives it the port of its own broker.
process.env.BROKER_URL = "amqp://127.0.0.1";
const { Client } = require("../interop/rhea/client.js");

class Broker {
  /** `config` is the text of its broker.toml. */
  constructor(t, config) {
    this.t = t;
    this.log = "";
    this.folder = fs.mkdtempSync(path.join(os.tmpdir(), "duemq-console-"));
    fs.writeFileSync(path.join(this.folder, "broker.toml"), config);
  }

  /** After a kill, it takes the same HTTP port again. */
  async start() {
    const options = ["--listen=127.0.0.1:0", `--http-listen=127.0.0.1:${this.httpPort ?? 0}`];
    this.process = spawn(process.env.BROKER_BINARY, ["serve", ...options], { cwd: this.folder });
    this.ended = once(this.process, "close");
    const start = this.log.length;
    const port = (scheme) => this.log.slice(start).match(`listening on ${scheme}://127.0.0.1:(\\d+)\\D`)?.[1];
    await new Promise((resolve, reject) => {
      this.process.stderr.on("data", (text) => {
        this.log += text;
        if (port("amqp") && port("http")) resolve();
      });
      this.ended.then(() => reject(new Error(`The broker ended:\n${this.log}`)), reject);
    });
    this.amqpPort = Number(port("amqp"));
    this.httpPort = Number(port("http"));
    this.origin = `http://127.0.0.1:${this.httpPort}`;
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.ended;
  }

  async remove() {
    await this.kill();
    fs.rmSync(this.folder, { recursive: true });
  }

  async call(method, route, query = {}, body = undefined) {
    const response = await fetch(`${this.origin}/api/${route}?${new URLSearchParams(query)}`, {
      method,
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${route}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  get(route, query) {
    return this.call("GET", route, query);
  }

  create(address, options = {}) {
    return this.call("POST", "address", { address }, options);
  }

  /** Returns the broker's ids. */
  async send(address, messages) {
    const ids = [];
    for (let start = 0; start < messages.length; start += 1000) {
      const { published } = await this.call(
        "POST",
        "messages/batch",
        { address },
        { messages: messages.slice(start, start + 1000) },
      );
      ids.push(...published.map(({ id }) => id));
    }
    return ids;
  }

  async scheduled(query = {}) {
    return (await this.get("scheduled", { limit: 1000, ...query })).items;
  }

  async ready(address) {
    return (await this.get("messages", { address, limit: 1000 })).items;
  }

  client(name) {
    const client = new Client(this.t, { port: this.amqpPort, container_id: name });
    // Without a listener, rhea prints a warning when the broker goes.
    client.connection.on("disconnected", () => {});
    return client;
  }

  /** Sends each message, and has a consumer reject it with its `error`. */
  async deadLetter(address, failures) {
    const client = this.client("rejecter");
    await this.send(
      address,
      failures.map(({ message }) => message),
    );
    const consumer = await client.consumer(address);
    for (const { error } of failures) {
      (await consumer.take()).delivery.reject({ condition: "amqp:internal-error", description: error });
    }
    // rhea writes settlements on the next tick, and would let a close overtake them.
    await consumer.drain();
    client.connection.close();
    await once(client.connection, "connection_close");
  }
}

module.exports = { Broker };
