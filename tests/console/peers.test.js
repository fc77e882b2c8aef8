// Replication, on the overview.

const { test } = require("./harness.js");

// No broker can listen on port 0.
const config = `
[[peer]]
name = "us"
url = "amqp://127.0.0.1:0"
[[topic]]
name = "prices"
replicate_to = ["us"]
`;

test(
  "the overview shows a peer's backlog, and why it grows",
  async ({ ui, broker }) => {
    await broker.send("topic://prices", [{ text: "1" }, { text: "2" }, { text: "3" }]);
    await ui.open("");
    const peer = ui.row("not connected");
    await peer.getByText("cannot connect to 127.0.0.1:0").waitFor();
    await peer.getByRole("cell", { name: "3", exact: true }).waitFor();
  },
  { config },
);
