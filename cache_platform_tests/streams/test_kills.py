"""Runs are killed at random moments under traffic, and the caches must end as a simple model says."""

import random
import signal
import time

import pytest

from cache_platform.sandbox.sample_events import audit_event, graph_event
from cache_platform_tests.world import eventually

USERS = [f"u{n}" for n in range(40)]


class Model:
    """Sends random events, and works out their result one event at a time."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.names, self.roles, self.content_events = dict.fromkeys(USERS, "Asha"), {}, []
        world.put("user", *({"id": user, "firstname": "Asha", "rootorgid": "board", "status": 1} for user in USERS))

    def send(self):
        choice, audits, graphs = self.random.choice, [], []
        for _ in range(5):
            user, ets = choice(USERS), self.random.randrange(1, 10**9)
            self.names[user] = f"Name {ets}"
            self.world.change(user, firstname=self.names[user])
            someone = choice([*USERS, "guest"])
            self.roles[someone] = max(self.roles.get(someone, (0,)), (ets, f"role {ets}"))
            audits += [
                audit_event(user),
                audit_event(someone, producer="app", cdata=[("UserRole", f"role {ets}")], ets=ets),
            ]
            operation = choice(["UPDATE"] * 9 + ["DELETE"])
            graphs.append(
                graph_event(
                    f"do_{choice(range(30))}", {choice("abc"): choice([None, ets])}, operation=operation, ets=ets
                )
            )
        self.content_events += graphs
        self.world.audit(*audits, b"bad", partition=None)
        self.world.graph(*graphs, partition=None)

    def assert_holds(self):
        users = {
            u: {"userid": u, "firstname": name, "rootorgid": "board", "status": "1", "usersignintype": "Validated"}
            for u, name in self.names.items()
        }
        for user, (_, role) in self.roles.items():
            users.setdefault(user, {})["userlogintype"] = role
        content = {}
        for event in sorted(self.content_events, key=lambda event: event["ets"]):
            entry = content.setdefault(node := event["nodeUniqueId"], {"identifier": node, "objectType": "Content"})
            for name, change in event["transactionData"]["properties"].items():
                entry[name] = change["nv"]
            content[node] = {name: value for name, value in entry.items() if value is not None}
            if event["operationType"] == "DELETE":
                del content[node]
        assert self.world.all_cached() == users
        assert self.world.entries() == content


@pytest.mark.parametrize("attempts", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_killed_runs_lose_nothing(world, attempts):
    model = Model(world, seed=1)
    world.run("rebuild")
    model.send()
    for attempt in range(attempts):
        runs = [world.start("sync", stream, "--follow") for stream in ("users", "content")]
        runs += [world.start("rebuild")] if attempt % 2 else []
        eventually(lambda: world.users_db.exists("cache-platform:lease:updater:user"))
        deadline = time.monotonic() + model.random.uniform(0.1, 5)
        while time.monotonic() < deadline:
            model.send()
        for run in runs:
            run.kill(), run.wait()
        world.expire_leases()
    world.run("sync")
    model.assert_holds()
    world.users_db.flushall()  # so the tables must have it all too
    world.run("restore")
    model.assert_holds()


@pytest.mark.slow
def test_a_closed_terminal_ends_a_command_as_ctrl_c_does(world):
    world.graph()
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may themselves run under nohup
    process, lease = world.start("sync", "content", "--follow"), "cache-platform:lease:updater:content"
    signal.signal(signal.SIGHUP, before)
    eventually(lambda: world.content_db.exists(lease))
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 130
