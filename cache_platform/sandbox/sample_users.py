"""Repeatable sample users, shaped like a national deployment's, with a sprinkling of awkward rows."""

import base64
import hashlib
import json
import random
from collections.abc import Iterator
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cache_platform.sandbox.control import CUSTODIAN_ORG, ENCRYPTION_KEY
from cache_platform.sandbox.database import Row

FIRST_NAMES = ["Aarav", "Diya", "Ishaan", "Kavya", "Meera", "Rohan", "Zoya", "अनन्या", "राहुल", "శ్రీనివాస్", "లక్ష్మి"]
LAST_NAMES = ["Sharma", "Reddy", "Iyer", "Khan", "Das", "Patil", "Singh", "वर्मा", "రావు", ""]
MEDIUMS = ["English", "Hindi", "Telugu", "Tamil", "Marathi"]
SUBJECTS = ["Mathematics", "Science", "English", "Hindi", "Social Science", "Geography"]
USER_TYPES: list[list[dict[str, str | None]]] = [
    *[[{"type": "student", "subType": None}]] * 5,
    *[[{"type": "teacher", "subType": None}]] * 3,
    [{"type": "parent"}],
    [{"type": "administrator", "subType": "hm"}, {"type": "administrator", "subType": "crp"}],
]
# One user in every 200 takes the next of these.
AWKWARD: list[Row] = [
    {"profilelocation": '[{"type":"state","id":'},
    {"firstname": "[Guest] Teacher", "lastname": "=1+1"},
    {"status": 2, "isdeleted": True},
    {"status": 0, "isdeleted": True},
    {"profileusertypes": "", "userid": None},
    {"profilelocation": '[{"type":"state","id":"no-such-location"}]'},
    {"profileusertypes": "{oops", "lastname": 'O\'Neil, "Jr"'},
    {"profilelocation": "[]", "framework": {"id": ["agri"], "foodcrops": ["Rice", "Wheat"], "medium": []}},
]
_AES = Cipher(algorithms.AES(b"ThisAsISerceKtey"), modes.ECB()).encryptor()


def encrypt(text: str, prefix: str = ENCRYPTION_KEY) -> str:
    """A contact as Sunbird stores it."""
    for _ in range(3):
        plain = (prefix + text).encode()
        padding = 16 - len(plain) % 16
        text = base64.encodebytes(_AES.update(plain + bytes([padding]) * padding)).decode().rstrip("\n")
    return text


def uuid_of(kind: str, number: int) -> str:
    digits = hashlib.md5(f"{kind}{number}".encode(), usedforsecurity=False).hexdigest()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def user_id(number: int) -> str:
    return uuid_of("user", number)


def board_id(state: int) -> str:
    return f"01270000000000{state:05}"


class SampleUsers:
    """At a million users: 15,630 locations, 50,000 schools and 1.5 million memberships."""

    def __init__(self, users: int, schools: int | None = None) -> None:
        self.count = users
        self.schools = schools or max(users // 20, 1)
        states = min(max(users // 33_000, 2), 30)
        self.places = {"state": states, "district": states * 20, "block": states * 100, "cluster": states * 400}

    def locations(self) -> Iterator[Row]:
        for kind, count in self.places.items():
            for n in range(count):
                yield {"id": uuid_of(kind, n), "type": kind, "name": f"{kind.title()} {n}", "code": f"{kind[0]}{n}"}

    def organisations(self) -> Iterator[Row]:
        yield {"id": CUSTODIAN_ORG, "orgname": "Custodian Organisation", "organisationtype": 5}
        for state in range(self.places["state"]):
            yield {"id": board_id(state), "orgname": f"Education Board {state}", "organisationtype": 5}
        for n in range(self.schools):
            name = "[Old] Primary School" if n % 500 == 7 else f"Government High School {n % 9000}"
            yield {"id": self.school_id(n), "orgname": name, "externalid": f"{n + 9010100:011}", "organisationtype": 2}

    def school_id(self, number: int) -> str:
        return f"0128{number:015}"

    def user(self, number: int) -> tuple[Row, list[Row]]:
        """One user's row and memberships."""
        rng = random.Random(number)
        clusters = self.places["cluster"]
        cluster = rng.randrange(clusters)
        within = {kind: cluster * count // clusters for kind, count in self.places.items()}
        places = [{"type": kind, "id": uuid_of(kind, n)} for kind, n in within.items()]
        root = CUSTODIAN_ORG if rng.random() < 0.6 else board_id(within["state"])
        types = rng.choice(USER_TYPES)
        joined = f"2021-{rng.randint(1, 12):02}-{rng.randint(1, 28):02} 11:31:23:{rng.randrange(1000):03}+0530"
        row: dict[str, Any] = {
            "id": user_id(number),
            "userid": user_id(number),
            "firstname": rng.choice(FIRST_NAMES),
            "lastname": rng.choice(LAST_NAMES),
            "email": encrypt(f"learner{number}@example.org"),
            "phone": encrypt(f"5{number:09}"),
            "username": f"login_{number}",
            "rootorgid": root,
            "status": 1,
            "isdeleted": False,
            "createddate": joined,
            "profilelocation": _compact(places),
            "profileusertype": _compact(types[0]),
            "profileusertypes": _compact(types),
        }
        if rng.random() < 0.8:
            grade = rng.randint(1, 11)
            row["framework"] = {
                "id": [f"state_k-12_{within['state']}"],
                "board": [f"State Board {within['state']}"],
                "medium": [rng.choice(MEDIUMS)],
                "gradeLevel": [f"Class {grade}", f"Class {grade + 1}"][: rng.randint(1, 2)],
                "subject": [rng.choice(SUBJECTS)],
            }
        if number % 200 == 199:
            row |= AWKWARD[number // 200 % len(AWKWARD)]
        orgs = [root, self.school_id(rng.randrange(self.schools))][: rng.randint(1, 2)]
        return row, [{"userid": row["id"], "organisationid": org, "orgjoindate": joined} for org in orgs]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
