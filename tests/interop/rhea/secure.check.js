// Needs the broker of secure.toml, so its name keeps it out of the `rhea` suite.

const assert = require("node:assert/strict");
const rhea = require("rhea");
const { Client, test, unique } = require("./client");

test("a user logs in over WebSocket and has only its rights", async (t) => {
  const client = new Client(t, {
    connection_details: rhea.websocket_connect(WebSocket)(process.env.BROKER_WEBSOCKET_URL, ["amqp"]),
    username: "shop",
    password: "change-me",
  });
  const queue = unique("orders");
  const bodies = ["small", "x".repeat(3_000_000)];
  await client.send(queue, ...bodies);
  const consumer = await client.consumer(queue);
  for (const body of bodies) assert.equal((await consumer.receive()).body, body);
  await assert.rejects(client.sender("payments"), /amqp:unauthorized-access/);
});
