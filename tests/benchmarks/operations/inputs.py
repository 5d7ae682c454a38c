"""Seeded random inputs. They are cached, so that generating them is not timed."""

from dataclasses import dataclass
from functools import cache
from random import Random

TOKENS = ("the", " of", " Größe", "大小", " 🙂", ' "quoted"', "\\path", ",\n", " <b>&", "data: ", " 3.14", "\t", " é")


@dataclass
class Item:
    name: str
    quantity: int
    price: float
    tags: list[str]
    note: str | None


@dataclass
class Order:
    items: list[Item]


@cache
def build_chunks(count):
    """Return `count` strings of uneven length, with characters that JSON and SSE must escape."""
    random = Random(count)
    return ["".join(random.choices(TOKENS, k=random.randint(0, 3))) + chr(97 + index % 26) for index in range(count)]


@cache
def build_text(chunk_count):
    return "".join(build_chunks(chunk_count))


@cache
def build_bytes(size):
    return Random(size).randbytes(size)


@cache
def build_order(item_count):
    """Return the JSON value of an Order."""
    random = Random(item_count)
    items = [
        Item(name, random.randrange(10**6), random.random(), random.choices(TOKENS, k=2), random.choice([None, name]))
        for name in build_chunks(item_count)
    ]
    return {"items": [vars(item) for item in items]}
