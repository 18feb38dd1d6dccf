"""Work that spans the three caches: upkeep, diagnosis and metrics. No Dagster."""
