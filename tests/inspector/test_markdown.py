"""Segmented rendering gives the same content as rendering the whole text."""

import re
from random import Random

import pytest

from a2a_async.inspector import markdown
from a2a_async.inspector.markdown import MarkdownDocument, render_markdown

BLOCKS = [
    "Some **bold** text",
    "# Title",
    "```py\na = 1\n\nb = 2\n```",
    "|a|b|\n|-|-|\n|1|2|",
    "> quoted\r\n> é",
    "---",
]


@pytest.fixture(autouse=True)
def use_short_segments(monkeypatch):
    monkeypatch.setattr(markdown, "SEGMENT_LENGTH", 120)


def render_in_chunks(text, random):
    document = MarkdownDocument()
    length = 0
    while length < len(text):
        length += random.randint(1, 200)
        document.update(text[:length], length)
    return "".join(segment.html for segment in document.segments)


@pytest.mark.parametrize("seed", range(10))
def test_chunking_does_not_change_the_html(seed):
    random = Random(seed)
    text = "\n\n".join(random.choices(BLOCKS, k=40))
    assert render_in_chunks(text, random) == render_markdown(text)


@pytest.mark.parametrize(
    ("header", "line_format", "pattern"),
    [
        ("```\n", "*{}*\n", r"\*(\d+)\*\n"),
        ("|n|\n|-|\n", "|{}|\n", r"<td>(\d+)</td>"),
        ("", "- {}\n", r"<li>(\d+)</li>"),
        ("", "{} ", r"(\d+)"),
    ],
    ids=["code", "table", "list", "paragraph"],
)
def test_block_longer_than_a_segment_keeps_its_type(header, line_format, pattern):
    text = header + "".join(map(line_format.format, range(200)))
    assert re.findall(pattern, render_in_chunks(text, Random(0))) == list(map(str, range(200)))


def test_append_renders_only_the_last_segment_and_a_replacement_all():
    document = MarkdownDocument()
    document.update("x" * 300, 1)
    document.update("x" * 301, 2)
    assert [segment.version for segment in document.segments] == [1, 1, 2]
    document.update("y", 3)
    assert [(segment.html, segment.version) for segment in document.segments] == [("<p>y</p>\n", 3)]


@pytest.mark.parametrize(
    "target", ["javascript:x", "JaVaScRiPt&#58;x", "data:image/png;base64,AA", "/api", "file:///a"]
)
def test_link_needs_a_web_or_mail_scheme(target):
    assert "href" not in render_markdown(f"[text]({target})")
