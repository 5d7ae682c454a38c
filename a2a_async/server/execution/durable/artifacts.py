"""Matches the artifacts that an attempt adds with those of the earlier attempts."""

from collections import deque
from collections.abc import Iterable

from a2a_async.server.execution.durable.entries import ArtifactAdded

type _Key = tuple[str, str | bool]


class ExpectedArtifacts:
    """The earlier artifacts that an attempt has not repeated or replaced. Each `take_` method removes its result."""

    def __init__(self, artifacts: Iterable[ArtifactAdded] = ()) -> None:
        self._remaining = dict(enumerate(artifacts))
        self._indexes: dict[_Key, deque[int]] = {}
        for index, added in self._remaining.items():
            for key in ("digest", added.digest), ("id", added.artifact_id), ("generated", added.has_generated_id):
                self._indexes.setdefault(key, deque()).append(index)

    def take_repeated(self, digest: str) -> ArtifactAdded | None:
        """Return the first artifact whose content has `digest`."""
        return self._take_first(("digest", digest))

    def take_replaced(self, artifact_id: str) -> ArtifactAdded | None:
        """Return the first artifact that has `artifact_id` or, if that is empty, a generated id."""
        return self._take_first(("id", artifact_id) if artifact_id else ("generated", True))

    def take_all(self) -> list[ArtifactAdded]:
        artifacts = list(self._remaining.values())
        self._remaining.clear()
        return artifacts

    def _take_first(self, key: _Key) -> ArtifactAdded | None:
        indexes = self._indexes.get(key)
        while indexes:
            if added := self._remaining.pop(indexes.popleft(), None):
                return added
        return None
