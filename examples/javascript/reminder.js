// Schedules two reminders, moves one, cancels the other, and waits.
//
// npm install rhea; node reminder.js [URL [QUEUE]]

const rhea = require("rhea");

const [url = "amqp://127.0.0.1:5672", queue = "reminders"] = process.argv.slice(2);
const { hostname, port } = new URL(url);
const connection = rhea.connect({ host: hostname, port: Number(port) });
const sender = connection.open_sender(queue);

/**
 * @param {string} id
 * @param {string} body
 * @param {number} delayMs
 */
function schedule(id, body, delayMs) {
  sender.send({ body, message_annotations: { "x-opt-schedule-id": id, "x-opt-delivery-delay": delayMs } });
}

sender.once("sendable", () => {
  schedule("dentist", "Dentist", 3_600_000);
  schedule("lunch", "Lunch", 60_000);

  // The same id replaces the message that is still pending.
  schedule("dentist", "Dentist, moved up", 2_000);

  // Rejected if it is too late to cancel.
  sender.send({ body: null, message_annotations: { "x-opt-schedule-cancel": "lunch" } });
});

sender.on("rejected", ({ delivery }) => {
  throw new Error(delivery.remote_state.error.description);
});

connection.open_receiver(queue).on("message", ({ message }) => {
  console.log(message.body);
  connection.close();
});
