from types import SimpleNamespace

import orjson

SENT = 7000


def messages(*events):
    """As a consumer would hand them over, for the rules that need no broker."""
    return [
        SimpleNamespace(topic="t", partition=0, offset=offset, timestamp=SENT, value=orjson.dumps(event))
        for offset, event in enumerate(events)
    ]
