// The load that ./run describes, through rhea.

const { randomBytes } = require("node:crypto");
const rhea = require("rhea");

const IN_FLIGHT = 1000;

const [url, address, seconds] = process.argv.slice(2);
const { hostname, port } = new URL(url);
// A user's name with no password makes rhea log in as anonymous.
const connect = () => rhea.connect({ host: hostname, port: Number(port), username: "anonymous", reconnect: false });
const [sending, receiving] = [connect(), connect()];
const queue = { address, capabilities: ["queue"] };
const sender = sending.open_sender({ target: queue });
const receiver = receiving.open_receiver({ source: queue, credit_window: IN_FLIGHT });

let deadline = Infinity;
let [sent, accepted, received] = [0, 0, 0];
let isDone = false;

/** @param {string} reason */
function fail(reason) {
  console.error(reason);
  process.exit(1);
}

function advance() {
  if (performance.now() < deadline) {
    while (sender.sendable() && sent - received < IN_FLIGHT) {
      sender.send({
        durable: true,
        application_properties: { type: "order.created", region: "eu-west", number: sent++ },
        body: rhea.message.data_section(randomBytes(256)),
      });
    }
  } else if (!isDone && sent === accepted && sent === received) {
    isDone = true;
    console.log(sent);
    // After the last accept has gone out.
    setImmediate(() => [sending, receiving].forEach((connection) => connection.close()));
  }
}

sender.on("sendable", () => {
  deadline = Math.min(deadline, performance.now() + Number(seconds) * 1000);
  advance();
});
sender.on("accepted", () => {
  accepted++;
  advance();
});
receiver.on("message", ({ message }) => {
  if (message.application_properties.number !== received++) fail("a message came out of order");
  advance();
});
for (const refusal of ["rejected", "released"]) sender.on(refusal, () => fail("a message was refused"));
for (const connection of [sending, receiving]) {
  connection.on("disconnected", () => isDone || fail("the connection ended too soon"));
}
