"""The dates that Sunbird's services store as text."""

import polars as pl


def parsed_date(text: pl.Expr) -> pl.Expr:
    """`2021-03-09 11:31:23:189+0530`, or ISO 8601, as a time in UTC. No zone means UTC; anything else is null."""
    iso = (
        text.str.strip_chars()
        .str.replace(r"^(\d{4}-\d\d-\d\d)$", "${1} 00:00:00")
        .str.replace(r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:[:.](\d+))?Z?", "${1}T${2}.${3}0")
        .str.replace(r"(\.\d+)$", "${1}+0000")
    )
    return iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%z", time_unit="ms", time_zone="UTC", strict=False)
