"""Names for the rows that are usually measured together."""

GROUPS = {
    "main": [
        "plain",
        "eight",
        "queues",
        "connections",
        "size.1k",
        "size.16k",
        "size.64k",
        "single",
        "cpu.jms",
        "syncs.small",
    ],
    "ten-million": ["backlog", "schedule.ids", "schedule.queues", "lateness"],
}
