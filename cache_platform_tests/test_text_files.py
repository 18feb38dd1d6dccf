import pytest

from cache_platform import text_files
from cache_platform.errors import PlatformError


def ids_in(tmp_path, text):
    (tmp_path / "ids").write_text(text, newline="")
    return text_files.ids(tmp_path / "ids")


@pytest.mark.parametrize(
    "text",
    [
        "a\nb\n",
        '\ufeff a \r\n\r\n"b",\r\na\r\n',
        "a, b",
        "```text\na\nb\n```\n",
        "```csv\nuserid\na\nb\n```\n",
        "# to rebuild\na\rb",
        "Learners of March\n\nName,User UUID\nx,a\n,\ny,b",
        " id\n------\n a\n b\n\n(2 rows)\n",
    ],
)
def test_ids_are_read_however_they_were_saved(tmp_path, text):
    assert ids_in(tmp_path, text) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('id\n"a"b', "line 2: broken quoting"),
        ("x,a\ny,b", "line 1: not an id"),
        ("My list\na", "line 1: not an id"),
        ("\n", "holds no ids"),
    ],
)
def test_an_ambiguous_file_is_refused(tmp_path, text, said):
    with pytest.raises(PlatformError, match=said):
        ids_in(tmp_path, text)


def test_a_line_in_another_encoding_is_named(tmp_path):
    (tmp_path / "ids").write_bytes("अ\nb\n".encode() + "café\n".encode("latin-1"))
    with pytest.raises(PlatformError, match="not UTF-8 text, at line 3"):
        text_files.ids(tmp_path / "ids")
