"""A topic that is replicated to a second broker, on the same machine."""

from concurrent.futures import ThreadPoolExecutor

from comparison.brokers.base import Needs
from comparison.brokers.duemq import DueMQ
from comparison.model import DUEMQ, RATE, Figures, Row, Scenario, Step, Times, Trial

MESSAGES = 600_000
SUBSCRIPTION = "[[queue]]\nname = 'news::reader'\n"

LOCAL = Row("replication.local", "A durable subscriber on the publisher's broker", RATE, (DUEMQ,))
REMOTE = Row(
    "replication.remote",
    "A durable subscriber on a peer",
    RATE,
    (DUEMQ,),
    targets=(Times(0.5, (DUEMQ,), LOCAL),),
)


class Site(DueMQ):
    """A broker with settings of its own."""

    def __init__(self, trial: Trial, settings: str) -> None:
        super().__init__(trial.broker.cache, trial.binary)
        self.settings = settings

    def configure(self, needs: Needs) -> None:
        (self.folder / "broker.toml").write_text(self.settings)


def rate(trial: Trial, publish_to: Site, receive_from: Site) -> float:
    """The clock runs from the first accepted send to the last delivery."""
    size = trial.size(MESSAGES, MESSAGES)
    with ThreadPoolExecutor(1) as pool:
        options = f"news::reader --receive-only --count {size}"
        receiving = pool.submit(trial.bench, options, receive_from.url)
        sent = trial.bench(f"news --topic --send-only --count {size}", publish_to.url)["sent"]
        return size / (receiving.result()["received"]["last_at"] - sent["first_at"])


def local(trial: Trial) -> Figures:
    site = Site(trial, SUBSCRIPTION)
    with site.running(Needs()):
        return {LOCAL: rate(trial, site, site)}


def remote(trial: Trial) -> Figures:
    us = Site(trial, f"name = 'us'\n{SUBSCRIPTION}")
    with us.running(Needs()):
        peer = f"[[peer]]\nname = 'us'\nurl = '{us.url}'\n"
        eu = Site(trial, f"name = 'eu'\n{peer}[[topic]]\nname = 'news'\nreplicate_to = ['us']\n")
        with eu.running(Needs()):
            return {REMOTE: rate(trial, eu, us)}


SCENARIOS = [Scenario([Step(local, (LOCAL,)), Step(remote, (REMOTE,))])]
