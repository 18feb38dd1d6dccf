"""Commands that only look. They need no Dagster run, so they answer quickly."""

from typing import Annotated

from typer import Argument

from cache_platform.errors import PlatformError


def doctor() -> None:
    """Try every configured connection, table and topic, and say what to fix."""
    from cache_platform.operations.doctor import diagnose
    from cache_platform.settings import load_settings
    from cache_platform.stores.connections import Connections

    errors = []
    with Connections(load_settings()) as connections:
        for level, subject, text in diagnose(connections):
            print(f"{level:8}{subject:17}{text}")
            errors += [subject] if level == "error" else []
    if errors:
        raise PlatformError(f"To fix: {', '.join(errors)}.")


def explain(key: Annotated[str, Argument(metavar="ID", help="A user's id, a content id or a dial code.")]) -> None:
    """Show one entry's source, table and cache side by side. Contacts are masked."""
    from tabulate import tabulate

    from cache_platform.operations import explain as explaining
    from cache_platform.settings import load_settings
    from cache_platform.stores.connections import Connections

    with Connections(load_settings()) as connections:
        found = list(explaining.explain(connections, key))
    if not found:
        raise PlatformError(f"No source, table or cache has {key.strip()}.")
    for cache, places, differences, has_table in found:
        stale = {difference.field for difference in differences}
        names = dict.fromkeys(name for fields in places.values() for name in fields)
        rows = [
            ["*" * (name in stale), _short(name), *(_short(fields.get(name, "")) for fields in places.values())]
            for name in names
        ]
        print(tabulate(rows, ["", cache, *places], disable_numparse=True))
        verdicts = "; ".join(f"{where}: {kind} {field}".strip() for where, kind, field in differences)
        sound = "They agree." if has_table else "Nothing is wrong that can be seen, but there is no table yet."
        print(f"Differs. {verdicts}." if differences else sound)


def _short(text: str) -> str:
    """A terminal would obey control characters in a user's text."""
    text = "".join("?" if character < " " or "\x7f" <= character <= "\x9f" else character for character in text)
    return text if len(text) <= 40 else f"{text[:37]}..."
