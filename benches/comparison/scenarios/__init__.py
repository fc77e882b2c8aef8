"""Every benchmark, in the order of the tables."""

from comparison.scenarios import (
    admin,
    client,
    footprint,
    queues,
    replication,
    schedule,
    stalls,
    stock_clients,
    storage,
    topics,
    workloads,
)

SECTIONS = {
    "Workloads": workloads.SCENARIOS,
    "Storage": storage.SCENARIOS,
    "Memory, start and backlog": footprint.SCENARIOS,
    "Broker CPU under stock clients": stock_clients.SCENARIOS,
    "Queue features": queues.SCENARIOS,
    "Topics": topics.SCENARIOS,
    "Geo-replication": replication.SCENARIOS,
    "Scheduling": schedule.SCENARIOS,
    "One client beside another": stalls.SCENARIOS,
    "Tools on a small journal": admin.SCENARIOS,
    "The Rust client": client.SCENARIOS,
}
SCENARIOS = [scenario for scenarios in SECTIONS.values() for scenario in scenarios]
TABLES = {
    title: [row for scenario in scenarios for step in scenario.steps for row in step.rows]
    for title, scenarios in SECTIONS.items()
}
ROWS = [row for rows in TABLES.values() for row in rows]
