"""Thin commands over the same Dagster jobs that the UI runs. Heavy imports wait until a command needs them."""
