"""Runs `duemq bench` against three brokers and tabulates the results."""
