"""Sunbird's user, content and dial code caches and its exhaust reports, as one Dagster project."""
