"""The key format and lifetimes, which need no server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane import keys
from maas_operator.durations import format_duration, parse_duration


def test_the_hash_is_the_go_services():
    expected = "e998d198059786b4d6b9b5762ae94b7a778c602b3ec9b7d11fe70d4e8bac5c59"
    assert keys.digest("sk-oai-Ab3_xyZ9") == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "sk-oai-",
        "sk-oai-a",
        "sk-oai-_b",
        "sk-oai-a_",
        "sk-oai-a_b_c",
        "sk-oai-a_b\n",
        " sk-oai-a_b",
        "SK-OAI-a_b",
        "sk-oai-é_b",
        "sk-oai-\N{FULLWIDTH DIGIT ONE}_b",
    ],
)
def test_other_text_is_no_key(text):
    assert keys.digest(text) is None


def test_new_keys_are_distinct_and_of_full_strength():
    made = [keys.generate() for _ in range(200)]
    assert len({keys.digest(key) for key in made} - {None}) == 200
    assert max(len(key.partition("_")[2]) for key in made) == 43


def test_the_display_prefix_never_reaches_the_secret():
    assert keys.display_prefix("sk-oai-0123456789abcdef_secret") == "sk-oai-0123456789ab..."
    assert keys.display_prefix("sk-oai-short_secret") == "sk-oai-short..."


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30d", 2592000), (".5d", 43200), ("1.5h", 5400), ("1m1ms", 60.001), ("-2s", -2), ("0", 0)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["1", "d", "1d2h", "1h ", "1e3s", "infd", "1" * 10**6 + "x"], ids=len
)
def test_other_text_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@given(st.integers(0, 10**10))
def test_a_written_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds
