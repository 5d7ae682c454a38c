"""The key layout: an agent's data is partitioned into shards, each with its own key prefix and cluster slot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from urllib.parse import quote

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

MAX_SHARD_COUNT = 1024


@dataclass(eq=False, slots=True)
class Shard:
    """The keys that begin with `prefix`. One script call reads and writes them atomically."""

    prefix: bytes
    slot: int
    last_failure_time: float = -math.inf  # when a call last found the shard unavailable, on the monotonic clock


def create_root_shard(namespace: str) -> Shard:
    """Return the shard with the format marker, which also held all data of format 1."""
    return _create_shard(quote(namespace, safe=""))


def create_shards(namespace: str, shard_count: int) -> list[Shard]:
    """Return one shard in each of `shard_count` equal slot ranges. The result is part of the stored format.

    Cluster nodes serve contiguous slot ranges, so this balances the shards better than arbitrary hash tags would.
    """
    shards: dict[int, Shard] = {}
    candidates: Iterator[Shard] = (_create_shard(f"{quote(namespace, safe='')}:{number}") for number in count())
    while len(shards) < shard_count:
        shard = next(candidates)
        shards.setdefault(shard.slot * shard_count // REDIS_CLUSTER_HASH_SLOTS, shard)
    return [shards[index] for index in range(shard_count)]


def _create_shard(tag: str) -> Shard:
    prefix = f"{{a2a:{tag}}}:".encode()
    return Shard(prefix, key_slot(prefix))
