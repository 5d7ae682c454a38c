"""Renders an agent's Markdown as sanitized HTML, in segments, so that appending to a long text stays cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from a2a_async.errors import require_extra

with require_extra("inspector"):
    import nh3
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

SEGMENT_LENGTH = 16_000

_LINK_SCHEMES = ("http:", "https:", "mailto:")
_TEXT_TAGS = {"a", "blockquote", "br", "button", "code", "em", "hr", "img", "li", "ol", "p", "pre", "s", "strong", "ul"}
_TABLE_TAGS = {"table", "tbody", "td", "th", "thead", "tr"}


def _render_image(_renderer: object, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Render an inline image as it is, and a remote one as a button that loads it."""
    source = escape(str(tokens[index].attrs["src"]))
    description = escape(tokens[index].content)
    if source.startswith("data:"):
        return f'<img src="{source}" alt="{description}">'
    return f'<button data-image-url="{source}" data-description="{description}">Load image: {source}</button>'


def _filter_attribute(_tag: str, name: str, value: str) -> str | None:
    if name == "href" and not value.lower().startswith(_LINK_SCHEMES):
        return None
    return None if name == "src" and not value.startswith("data:image/") else value


_parser = MarkdownIt("js-default", {"breaks": True})  # This preset has tables, and treats HTML as text.
_parser.add_render_rule("image", _render_image)
_block_parser = MarkdownIt("js-default").disable("inline")
_cleaner = nh3.Cleaner(
    tags=_TEXT_TAGS | _TABLE_TAGS | {f"h{level}" for level in range(1, 7)},
    attributes={
        "a": {"href", "title"},
        "button": {"data-image-url", "data-description"},
        "img": {"src", "alt"},
        "ol": {"start"},
    },
    attribute_filter=_filter_attribute,
    set_tag_attribute_values={"a": {"target": "_blank"}},
    url_schemes={"http", "https", "mailto", "data"},
)


def render_markdown(source: str) -> str:
    """Return `source` as HTML that runs no script and loads nothing from the network."""
    return _cleaner.clean(_parser.render(source))


@dataclass(frozen=True)
class Segment:
    """The rendering of `text[start:end]`.

    Attributes:
        continuation: The Markdown that reopens a code block or table which continues in the next segment.
        version: The version of the text that was rendered.
    """

    start: int
    end: int
    continuation: str
    html: str
    version: int


class MarkdownDocument:
    """A text's rendered segments. An update renders only those from the first difference onward."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self._text = ""

    def update(self, text: str, version: int) -> None:
        """Make `segments` the rendering of `text`, giving `version` to each segment that is rendered."""
        if text == self._text:
            return
        segments = self.segments[:-1] if text.startswith(self._text) else []
        start = segments[-1].end if segments else 0
        while start < len(text):
            prefix = segments[-1].continuation if segments else ""
            segments.append(_render_segment(text, start, prefix, version))
            start = segments[-1].end
        self.segments = segments
        self._text = text


def _render_segment(text: str, start: int, prefix: str, version: int) -> Segment:
    source = prefix + text[start : start + SEGMENT_LENGTH]
    continuation = ""
    if start + SEGMENT_LENGTH < len(text):
        length, continuation = _find_split(source, len(prefix))
        source = source[:length]
    return Segment(start, start + len(source) - len(prefix), continuation, render_markdown(source), version)


def _find_split(source: str, prefix_length: int) -> tuple[int, str]:
    """Return the offset at which to split `source`, and the continuation for the next segment.

    The split is before the last block or list item. Inside a single block it is at the last line or word.
    """
    lines = source.split("\n")
    tokens = _block_parser.parse(source.replace("\r", " "))  # The parser's line numbers must match `lines`.
    line_numbers = [token.map[0] for token in tokens if token.map and token.level == (token.tag == "li")]
    block_offset = sum(len(line) + 1 for line in lines[: max(line_numbers, default=0)])
    if block_offset > prefix_length:
        return block_offset, ""
    header_line_count = {"fence": 1, "table_open": 2}.get(tokens[0].type, 0) if tokens else 0
    header = "".join(f"{line}\n" for line in lines[:header_line_count])
    offset = source.rfind("\n", prefix_length) + 1 or source.rfind(" ", prefix_length) + 1 or len(source)
    return offset, header if len(header) < SEGMENT_LENGTH // 4 else ""
