"""Live traffic for the demo: users and content change, and their events follow."""

import random
import threading
from contextlib import closing
from itertools import count

from cache_platform.sandbox import sample_events
from cache_platform.sandbox.control import ENV, Sandbox
from cache_platform.sandbox.database import Database
from cache_platform.sandbox.sample_users import FIRST_NAMES, user_id
from cache_platform.sandbox.topics import Topics


def send_traffic(sandbox: Sandbox, users: int, stop: threading.Event) -> None:
    """A few events a second, and a bad one now and then, until told to stop."""
    with (
        closing(Database(sandbox.ports["cassandra"])) as database,
        closing(Topics(sandbox.ports["kafka"], ENV)) as topics,
    ):
        for second in count():
            renamed, signed_in = (user_id(random.randrange(users)) for _ in range(2))
            database.session.execute(
                "UPDATE sunbird.user SET firstname = %s WHERE id = %s IF EXISTS", (random.choice(FIRST_NAMES), renamed)
            )
            role = [("UserRole", random.choice(["student", "teacher"]))]
            audits = [
                sample_events.audit_event(renamed),
                sample_events.audit_event(signed_in, producer="sunbird.app", cdata=role),
            ]
            topics.send(topics.audit, [*audits, *([b"not JSON"] if second % 120 == 10 else [])])
            linked = sample_events.graph_event(
                sample_events.content_id(second % 200), {"dialcodes": [f"D{second % 500:05}"]}
            )
            topics.send(topics.graph, [sample_events.content_updated(random.randrange(200), second), linked])
            if stop.wait(1):
                return
