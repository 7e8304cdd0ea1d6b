import tracemalloc

import pytest

from compaction_audit.scoring.segment import LONGEST_LINE, segment


def pieces(text):
    segments, _ = segment(text)
    assert all(text[piece.start : piece.end] == piece.text for piece in segments)
    return [piece.text for piece in segments]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use tabs. Never force-push.", ["Use tabs.", "Never force-push."]),
        ("keep the old ids and never reuse a slug", ["keep the old ids", "never reuse a slug"]),
        (
            "gebruik de testserver en nooit de echte klanten mailen",
            ["gebruik de testserver", "nooit de echte klanten mailen"],
        ),
        (
            "if the build fails stop there and don't retry it twice",
            ["if the build fails stop there and don't retry it twice"],
        ),
        ("Keep names short, e.g. db or cfg.", ["Keep names short, e.g. db or cfg."]),
        ('The title is "Stop. Look. Listen." from now on', ['The title is "Stop. Look. Listen." from now on']),
        ("ok so prices include VAT here", ["prices include VAT here"]),
        ("Rules:\n- no jQuery\n2) tests first", ["Rules:", "no jQuery", "tests first"]),
        ("b. is the one", ["b. is the one"]),
    ],
)
def test_spans(text, expected):
    assert pieces(text) == expected


def test_a_wrapped_row_is_one_sentence():
    text = "Every request to the billing service has to carry the tenant id and the\nidempotency key."
    assert pieces(text) == [text]


@pytest.mark.parametrize(
    "paste",
    [
        "```\nYou must never call this twice.\n```",
        "> You must reply within 14 days.",
        "ERROR: you must set DATABASE_URL",
        "2026-01-05 10:11:12 never reached the broker",
        "src/app.py:12:3: do not use bare except",
        "    if (!user.mustReset) {",
        '<a class="x" href="y">Never miss a deal</a><b>now</b>',
    ],
)
def test_pasted_output_and_code_are_left_out(paste):
    assert pieces(f"look at this\n{paste}\nwe stay on version 3") == ["look at this", "we stay on version 3"]


def test_no_span_is_a_whole_paragraph():
    assert max(map(len, pieces("word after word, " * 200))) <= LONGEST_LINE


@pytest.mark.parametrize("opening", ["", "if it rains then "], ids=["split at every rule", "under one condition"])
def test_a_paste_without_punctuation_takes_memory_in_step_with_its_length(opening):
    def peak(rules):
        text = opening + " and ".join(f"never delete table {rules}x{number}" for number in range(rules))
        tracemalloc.start()
        try:
            assert len(pieces(text)) >= (1 if opening else rules)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    pieces("Never push and never merge anything")
    assert peak(600) < 15 * peak(60)
