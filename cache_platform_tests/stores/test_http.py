from contextlib import closing

import pytest

from cache_platform.stores.http import Api, CallFailedError


@pytest.mark.parametrize(
    ("failures", "attempts", "calls", "answer"),
    [(0, 3, 1, "404"), (1, 3, 2, "404"), (3, 3, 3, "failure 3"), (1, 1, 1, "failure 1")],
)
def test_a_call_is_made_until_it_succeeds_or_has_had_its_attempts(sandbox, failures, attempts, calls, answer):
    seen = []

    def interpret(status, _):
        seen.append(status)
        if len(seen) <= failures:
            raise CallFailedError(f"failure {len(seen)}")
        return status

    with closing(Api(sandbox.settings(), "user_api_url", interpret)) as api:
        assert str(api.get(["nothing"], attempts)["nothing"]) == answer
    assert len(seen) == calls
