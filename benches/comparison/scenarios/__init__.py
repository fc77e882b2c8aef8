"""Every benchmark, in the order of the table."""

from comparison.scenarios import client, queues, schedule, topics

SCENARIOS = [*queues.SCENARIOS, *schedule.SCENARIOS, *topics.SCENARIOS, *client.SCENARIOS]
ROWS = [row for scenario in SCENARIOS for step in scenario.steps for row in step.rows]
