"""Schedules two reminders, moves one, cancels the other, and waits.

pip install python-qpid-proton; python reminder.py [URL [QUEUE]]
"""

import sys
from contextlib import closing

from proton import Message
from proton.utils import BlockingConnection


def reminder(schedule_id: str, text: str, delay_ms: int) -> Message:
    annotations = {"x-opt-schedule-id": schedule_id, "x-opt-delivery-delay": delay_ms}
    return Message(body=text, annotations=annotations)


def main(url: str = "amqp://127.0.0.1:5672", queue: str = "reminders") -> None:
    with closing(BlockingConnection(url)) as connection:
        sender = connection.create_sender(queue)
        sender.send(reminder("dentist", "Dentist", 3_600_000))
        sender.send(reminder("lunch", "Lunch", 60_000))

        # The same id replaces the message that is still pending.
        sender.send(reminder("dentist", "Dentist, moved up", 2_000))

        # Raises SendException if it is too late to cancel.
        sender.send(Message(annotations={"x-opt-schedule-cancel": "lunch"}))

        receiver = connection.create_receiver(queue)
        print(receiver.receive().body)
        receiver.accept()


if __name__ == "__main__":
    main(*sys.argv[1:])
