"""Dagster only: assets, checks, sensors, schedules and resources. The work itself is in the other packages."""
