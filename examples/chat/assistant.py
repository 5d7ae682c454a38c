"""A minimal agent framework with its own event classes. It does not depend on A2A or SSE.

It needs no model: it answers by quoting the paragraphs of some Markdown files that best match the question.
"""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from math import log
from pathlib import Path

PLAN = ("Search the documents", "Quote the best passages", "Save the answer as a note")
STOP_WORDS = re.compile("and|are|can|does|for|happens|how|that|the|what|when|which|why|with")


@dataclass
class Token:
    text: str


@dataclass
class Thought:
    text: str


@dataclass
class PlanCreated:
    completed_step_count: int  # the number of steps of PLAN that have finished


@dataclass
class StepChanged:
    index: int
    state: str


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: dict[str, str]


@dataclass
class ToolResult:
    id: str
    state: str


@dataclass
class ApprovalRequested:
    call: ToolCall


def extract_stems(text: str) -> set[str]:
    """Return the words, truncated so that "resume" matches "resuming"."""
    return {word[:5] for word in re.findall(r"[^\W_]{3,}", text.lower()) if not STOP_WORDS.fullmatch(word)}


def read_paragraphs(path: Path) -> list[str]:
    """Return the prose of a Markdown file, without its code, headings, tables and formatting."""
    prose = re.sub(r"(?s)```.*?```", "", path.read_text(encoding="utf-8"))
    prose = re.sub(r"`|\*\*|(?<!!)\[([^]]*)]\([^)]*\)", r"\1", prose)
    blocks = (" ".join(block.split()) for block in re.split(r"\n\n|\n- ", prose))
    return [block for block in blocks if block[:1] not in "#|!" and len(block) > 60]


def search_documents(documents: list[Path], question: str) -> list[tuple[str, str]]:
    """Return the best paragraph or two, each with the name of its file. Rare words have the most weight."""
    question_stems = extract_stems(question)
    matching_stems = {
        (path.name, text): question_stems & extract_stems(text) for path in documents for text in read_paragraphs(path)
    }
    paragraph_counts = Counter(stem for stems in matching_stems.values() for stem in stems)
    weights = {stem: log(1 + len(matching_stems) / count) for stem, count in paragraph_counts.items()}
    scores = Counter({passage: sum(weights[stem] for stem in stems) for passage, stems in matching_stems.items()})
    top_scores = scores.most_common(2)
    return [passage for passage, score in top_scores if score > 0.8 * top_scores[0][1]]


@dataclass
class Assistant:
    documents: list[Path]
    notes_directory: Path
    wait_before_word: Callable[[object], Awaitable[None]] = lambda _: asyncio.sleep(0.04)

    async def answer_question(self, question: str, note_name: str) -> AsyncIterator[object]:
        """Answer, and then ask whether the answer may be saved."""
        yield PlanCreated(0)
        yield StepChanged(0, "in_progress")
        async for event in self._stream_words(
            Thought, "Rare words say most about a question, so I will weigh by those."
        ):
            yield event
        yield ToolCall("search", "search_documents", {"query": question})
        passages = await asyncio.to_thread(search_documents, self.documents, question)
        yield ToolResult("search", "success")
        yield StepChanged(0, "completed")
        yield StepChanged(1, "in_progress")
        quotes = "".join(f"\n\n{text} ({name})" for name, text in passages)
        introduction = (
            "This is what the documents say:" if passages else f"The documents say nothing about “{question}”."
        )
        async for event in self._stream_words(Token, introduction + quotes):
            yield event
        yield StepChanged(1, "completed")
        yield StepChanged(2, "in_progress" if passages else "skipped")
        if passages:
            call = ToolCall("save", "save_note", {"file": note_name})
            yield call
            yield ApprovalRequested(call)

    async def save_note(self, text: str, note_name: str, approved: bool) -> AsyncIterator[object]:
        """Continue after the approval request."""
        yield PlanCreated(2)
        path = self.notes_directory / note_name
        if approved:
            await asyncio.to_thread(path.write_text, text, encoding="utf-8")
        yield ToolResult("save", "success" if approved else "denied")
        async for event in self._stream_words(Token, f"\n\nSaved as {path}." if approved else "\n\nNothing was saved."):
            yield event
        yield StepChanged(2, "completed" if approved else "skipped")

    async def _stream_words(self, event_type: type[Token | Thought], text: str) -> AsyncIterator[Token | Thought]:
        for word in re.findall(r"\s*\S+", text):
            event = event_type(word)
            await self.wait_before_word(event)
            yield event
