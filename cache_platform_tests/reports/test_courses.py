"""What a hierarchy says of its course."""

import pytest

from cache_platform.reports.courses import course_of

QUESTION = [{"identifier": "question"}]
PRACTICE = {"objectType": "QuestionSet", "primaryCategory": "Practice Question Set"}


@pytest.mark.parametrize(
    ("node", "leaves", "assessments"),
    [
        ({}, {"n"}, set()),
        ({"identifier": 7}, set(), set()),
        ({"identifier": "", "contentType": "SelfAssess"}, set(), set()),
        ({"children": [*QUESTION, None]}, {"question"}, set()),
        ({"contentType": "CourseUnit"}, set(), set()),
        ({"mimeType": "application/vnd.ekstep.content-collection"}, set(), set()),
        ({"contentType": "SelfAssess", "children": QUESTION}, {"n"}, {"n"}),
        (PRACTICE | {"children": QUESTION}, {"n"}, {"n"}),
        ({"objectType": "QuestionSet", "children": [PRACTICE | {"identifier": "part"}]}, {"n"}, {"part"}),
        ({"primaryCategory": "Practice Question Set"}, {"n"}, set()),
    ],
)
def test_leaves_and_assessments_at_any_depth(node, leaves, assessments):
    course = course_of({"children": [{"identifier": "unit", "children": [{"identifier": "n"} | node]}]}, {})
    assert (course.leaves, course.assessments) == (leaves, assessments)


def test_the_content_table_speaks_first_and_the_root_fills_its_gaps():
    course = course_of({"name": "Old", "channel": "org", "userConsent": "No"}, {"name": "New", "userConsent": "YES"})
    assert course[:4] == ("New", "org", True, True)
    assert course_of(None, {})[:4] == (None, None, False, False)
