"""Repeatable sample courses, with their batches, enrolments, attempts and consents."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from cache_platform.sandbox.database import Row
from cache_platform.sandbox.sample_users import board_id, user_id

LEAVES = 8  # the last two of each course are assessments
COURSE_ORG = board_id(0)
_START = datetime(2024, 6, 1, 20, tzinfo=UTC)


def batch_id(number: int) -> str:
    return f"0130{number:016}"


def course_id(number: int) -> str:
    return f"do_21{number:020}"


def leaf_id(course: int, leaf: int) -> str:
    return f"do_31{course:017}{leaf:03}"


class SampleCourses:
    """Each learner is in one batch and makes two attempts on average. Two batches share a course."""

    def __init__(self, enrolments: int, batches: int | None = None) -> None:
        self.count = enrolments
        self.batch_count = batches or max(enrolments // 1000, 4)

    def batches(self) -> Iterator[Row]:
        for n in range(self.batch_count):
            yield {"courseid": course_id(n // 2), "batchid": batch_id(n), "name": f"Batch {n}"}

    def hierarchies(self) -> Iterator[Row]:
        for course in range((self.batch_count + 1) // 2):
            leaves = [
                {
                    "identifier": leaf_id(course, n),
                    "name": f"Lesson {n}" if n < LEAVES - 2 else f"प्रश्नोत्तरी {n}",
                    "contentType": "Resource" if n < LEAVES - 2 else "SelfAssess",
                }
                for n in range(LEAVES)
            ]
            units = [{"identifier": f"{course_id(course)}_{n}", "children": leaves[n : n + 4]} for n in (0, 4)]
            root = {"name": f"Teaching Science {course}", "channel": COURSE_ORG, "userConsent": "Yes"}
            yield {"identifier": course_id(course), "hierarchy": json.dumps(root | {"children": units})}

    def learner(self, number: int) -> tuple[Row, list[Row], list[Row]]:
        """One learner's enrolment, attempts and consents."""
        rng = random.Random(-number - 1)
        batch = number % self.batch_count
        course, user, done = batch // 2, user_id(number), rng.randint(0, LEAVES)
        enrolled = _START + timedelta(hours=rng.randrange(2000))
        enrolment = {
            "userid": user,
            "courseid": course_id(course),
            "batchid": batch_id(batch),
            "active": rng.random() < 0.98,
            "contentstatus": {leaf_id(course, n): 2 if n < done else 1 for n in range(min(done + 1, LEAVES))},
            **({"enrolled_date": enrolled} if number % 3 else {"enrolleddate": f"{enrolled:%F %T}:000+0000"}),
        }
        if done == LEAVES:
            enrolment |= {"completedon": enrolled + timedelta(days=9), "issued_certificates": [{"name": "Completion"}]}
        attempts: list[Row] = []
        for attempt in range(rng.randint(0, 4)):
            at, scores = enrolled + timedelta(days=attempt + 1), [float(rng.randint(0, 5)) for _ in range(2)]
            attempts.append(
                {
                    "user_id": user,
                    "course_id": course_id(course),
                    "batch_id": batch_id(batch),
                    "content_id": leaf_id(course, LEAVES - 1 - rng.randrange(2)),
                    "attempt_id": f"{rng.getrandbits(128):032x}",
                    "total_score": sum(scores),
                    "total_max_score": 10.0,
                    "last_attempted_on": at,
                    "question": [_question(n, score, at) for n, score in enumerate(scores)],
                }
            )
        consent = {"user_id": user, "consumer_id": COURSE_ORG, "object_id": course_id(course)}
        status = {"status": "ACTIVE" if rng.random() < 0.9 else "REVOKED", "last_updated_on": enrolled}
        return enrolment, attempts, [consent | status] if rng.random() < 0.8 else []


def _question(number: int, score: float, at: datetime) -> tuple[object, ...]:
    """A value of the `question` type, in the order of its fields."""
    options = [{"1": '{"text":"Yes"}'}, {"2": '{"text":"No"}'}]
    return f"do_q{number}", at, 5.0, score, "mcq", f"Question {number}", options[:1], options, "", Decimal("12.5")
