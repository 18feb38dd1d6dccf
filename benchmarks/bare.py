"""What the servers take when the client does as little as a client can."""

import time
from concurrent.futures import ThreadPoolExecutor

from cassandra.protocol import ProtocolHandler

from cache_platform.parallel import tuned_for_bulk
from cache_platform.stores.cassandra import LANES, PAGE_ROWS, Cassandra
from cache_platform.stores.connections import Connections
from cache_platform.stores.ring import RING
from cache_platform.users import hashes
from cache_platform.users.tables import UserTables


def bare_scan(bench, queries, make_rows=True):
    """The driver reads the pages and drops them, with the product's own tuning, and as many spans at once."""
    cassandra, began = Cassandra(bench.settings), time.monotonic()
    if make_rows:
        cassandra.session.client_protocol_handler = ProtocolHandler
    else:
        cassandra.session.default_fetch_size = PAGE_ROWS

    def read(statement):
        result = cassandra.session.execute(statement)
        while result.has_more_pages:
            if make_rows:
                result.current_rows.clear()
            result.fetch_next_page()

    with tuned_for_bulk(), ThreadPoolExecutor(LANES) as pool:
        for query in map(cassandra.session.prepare, queries):
            list(pool.map(read, map(query.bind, RING.split(LANES))))
    cassandra.close()
    return time.monotonic() - began


def bare_fill(bench):
    """An empty Redis takes the user table as plain HSETs, with no guard. Encoding them is not timed."""
    seconds = 0.0
    bench.redis[12].flushall()
    with Connections(bench.settings) as connections, connections.redis("user").connection() as redis:
        tables = UserTables(connections.root)
        for span in tables.spans():
            users = tables.users(span).collect()
            keys = [(hashes.KEY_PREFIX + user).encode() for user in users["userid"]]
            encoded = hashes.hset_arguments(users)
            commands = b"".join(hashes.hset_commands(keys, encoded["size"], encoded["pairs"]))
            began = time.monotonic()
            redis.send(commands, len(keys))
            seconds += time.monotonic() - began
    return seconds
