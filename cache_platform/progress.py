"""Progress of long work, drawn only when a terminal is watching."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def counting(what: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds to the count."""
    with tqdm(desc=what, total=total, unit="", unit_scale=True, disable=None, leave=False) as bar:
        yield bar.update


def total(what: str, counts: Iterable[int], expected: int | None = None) -> int:
    """The sum of the counts, shown as it grows."""
    done = 0
    with counting(what, expected) as advance:
        for count in counts:
            done += count
            advance(count)
    return done
