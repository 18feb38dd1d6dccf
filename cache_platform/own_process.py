"""A generator in a process of its own, for plain Python work that would otherwise share one core with its consumer.

multiprocessing would not do: it imports the parent's main module, all of Dagster here; a Celery worker may not use it;
and its pools outlive a parent that is killed.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from cache_platform.errors import OutageError

Item = TypeVar("Item")
_LENGTH_BYTES = 8


def in_own_process(endless: Callable[..., Iterator[Item]], *arguments: Any) -> Generator[Item, None, None]:
    """The items of `endless(*arguments)`, made one ahead, and its failure. All of them travel by pickle."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=theirs.fileno(),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # Ctrl-C is for the parent, which then ends this
        )
    try:
        _send(ours, (endless, arguments))
        while not isinstance(item := _receive(ours), Exception):
            _send(ours, "next")
            yield item
    except (EOFError, ConnectionError):
        raise OutageError(f"A helper process ended with status {child.wait()}. Was memory short?") from None
    finally:
        child.kill()
        child.wait()
        ours.close()
    raise item


def _serve(parent: socket.socket) -> None:
    try:
        endless, arguments = _receive(parent)
        for item in endless(*arguments):
            _send(parent, item)
            _receive(parent)
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        _send(parent, error)


def _send(channel: socket.socket, item: Any) -> None:
    data = pickle.dumps(item)
    channel.sendall(len(data).to_bytes(_LENGTH_BYTES) + data)


def _receive(channel: socket.socket) -> Any:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            # In one call, since each return waits for the GIL.
            if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data

    return pickle.loads(exactly(int.from_bytes(exactly(_LENGTH_BYTES))))


if __name__ == "__main__":
    gc.set_threshold(200_000)  # a batch holds no cycles to look for
    with suppress(EOFError, ConnectionError):  # the parent has gone
        _serve(socket.socket(fileno=sys.stdin.fileno()))
