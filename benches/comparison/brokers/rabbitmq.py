"""RabbitMQ with quorum queues, the kind that syncs before it confirms."""

import json
import os
from pathlib import Path

from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS, MANY, QUEUES, Broker, Needs
from comparison.process import LOOPBACK, free_port, run

VERSION = "4.2.5"


def exchange_name(subscribers: int, *, durable: bool) -> str:
    return f"{'durable' if durable else 'live'}-{subscribers}"


def queue_definition(name: str, *, durable: bool) -> dict[str, object]:
    """A live subscriber gets the cheapest queue there is: classic and transient."""
    arguments = {"x-queue-type": "quorum" if durable else "classic"}
    return {"name": name, "durable": durable, "auto_delete": False, "arguments": arguments}


def definitions(needs: Needs) -> dict[str, object]:
    names = [*QUEUES, *(f"{MANY}-{index}" for index in range(needs.many_queues))]
    queues = [queue_definition(name, durable=True) for name in names]
    exchanges: list[dict[str, object]] = []
    bindings: list[dict[str, object]] = []
    for subscribers in needs.subscriber_counts:
        for durable in (False, True):
            exchange = exchange_name(subscribers, durable=durable)
            exchanges.append({"name": exchange, "type": "fanout", "durable": True})
            for queue in (f"{exchange}-{index}" for index in range(subscribers)):
                queues.append(queue_definition(queue, durable=durable))
                ends = {"source": exchange, "destination": queue, "destination_type": "queue"}
                bindings.append({**ends, "routing_key": "", "arguments": {}})
    permissions: list[dict[str, object]] = [
        {"user": "guest", "configure": ".*", "read": ".*", "write": ".*"}
    ]
    in_vhost = {
        "permissions": permissions,
        "queues": queues,
        "exchanges": exchanges,
        "bindings": bindings,
    }
    return {
        "vhosts": [{"name": "/"}],
        # An anonymous login acts as this user.
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        **{kind: [{**item, "vhost": "/"} for item in in_vhost[kind]] for kind in in_vhost},
    }


class RabbitMQ(Broker):
    name = "rabbitmq"
    title = "RabbitMQ"

    @property
    def prefix(self) -> Path:
        return self.cache / f"rabbitmq-{VERSION}"

    def install(self) -> None:
        if not (self.prefix / "bin/rabbitmq-server").exists():
            source = ["--override-channels", "-c", "conda-forge", f"rabbitmq-server={VERSION}"]
            run(["micromamba", "create", "-y", "-p", self.prefix, *source], INSTALL_TIMEOUT_SECONDS)

    def configure(self, needs: Needs) -> None:
        address = f"{LOOPBACK}:{free_port()}"
        self.url = f"amqp://{address}"
        (self.folder / "definitions.json").write_text(json.dumps(definitions(needs)))
        (self.folder / "enabled_plugins").write_text("[].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.default = {address}\n"
            f"distribution.listener.interface = {LOOPBACK}\n"
            f"load_definitions = {self.folder / 'definitions.json'}\n"
        )
        # By default a link gets 170 credits, too few for the 1,000 in flight that the others have.
        credit = {"max_link_credit": 2, "max_incoming_window": 2, "max_queue_credit": 1}
        terms = ", ".join(f"{{{key}, {times * needs.in_flight}}}" for key, times in credit.items())
        (self.folder / "advanced.config").write_text(f"[{{rabbit, [{terms}]}}].\n")

    def launch(self) -> None:
        programs = self.prefix / "bin"
        variables = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "compare@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            # Makes the script become the broker, so that its memory is what we read.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        # Left to itself, Erlang would start an epmd that outlives the run.
        self.spawn([programs / "epmd"], variables)
        self.spawn([programs / "rabbitmq-server"], variables).wait_for("Server startup complete")

    def queue(self, name: str) -> str:
        return f"/queues/{name}"

    def topic(self, subscribers: int, *, durable: bool) -> str:
        exchange = exchange_name(subscribers, durable=durable)
        queues = f"--subscriber-queues {self.queue(exchange)}"
        return f"/exchanges/{exchange} --topic {queues}"
