"""Gives each artifact a unique id, for agents that send none or that number an artifact's pieces. No I/O."""

from collections import defaultdict, deque
from collections.abc import Mapping

from msgspec.structs import replace

from a2a_async.client.streaming.artifacts import ArtifactRecord
from a2a_async.client.streaming.resume_token import ContentDigest
from a2a_async.model import Artifact, Part, TaskArtifactUpdateEvent

_GENERATED_ID_PREFIX = "unnamed-"  # Resume tokens contain these ids.


class ArtifactIdResolver:
    """`records` is the live mapping of yielded artifacts, by id."""

    def __init__(self, records: Mapping[str, ArtifactRecord]) -> None:
        self._records = records
        self._generated_id_count = sum(artifact_id.startswith(_GENERATED_ID_PREFIX) for artifact_id in records)
        self._pieces: dict[str, dict[int, list[Part]]] = {}  # by artifact id and `index`
        self._prefetched: list[ContentDigest] = []  # artifacts without an id that arrived first in a snapshot

    def resolve_update(self, update: TaskArtifactUpdateEvent) -> bool:
        """Set the id and `append` of `update` in place. Return False if its content has already been yielded."""
        artifact = update.artifact
        if not artifact.artifact_id:
            if not update.append and self._consume_prefetched(artifact):
                return False
            continues_previous = self._generated_id_count and (update.append or artifact.index)
            artifact.artifact_id = self._get_latest_id() if continues_previous else self._generate_id()
        return artifact.index is None or self._resolve_piece(update, artifact.index)

    def resolve_snapshot(self, artifacts: list[Artifact]) -> list[Artifact]:
        """Return a snapshot's `artifacts` with their pieces merged, under the ids with which they were yielded."""
        if unnamed_artifacts := [artifact for artifact in artifacts if not artifact.artifact_id]:
            self._assign_ids_by_content(unnamed_artifacts)
        merged: dict[str, Artifact] = {}
        for artifact in artifacts:
            merged.setdefault(artifact.artifact_id, replace(artifact, parts=[])).parts += artifact.parts
            if artifact.index is not None:
                self._pieces.setdefault(artifact.artifact_id, {})[artifact.index] = list(artifact.parts)
        return [artifact for artifact in merged.values() if artifact.parts]

    def _consume_prefetched(self, artifact: Artifact) -> bool:
        if not self._prefetched or (digest := ContentDigest.from_parts(artifact.parts)) not in self._prefetched:
            return False
        self._prefetched.remove(digest)
        return True

    def _resolve_piece(self, update: TaskArtifactUpdateEvent, index: int) -> bool:
        """A new `index` adds a piece. A known one replaces its piece, unless the update appends."""
        artifact = update.artifact
        pieces = self._pieces.setdefault(artifact.artifact_id, {})
        previous_parts = pieces.get(index)
        if update.append or previous_parts is None:
            pieces.setdefault(index, []).extend(artifact.parts)
            update.append = update.append or len(pieces) > 1
            return True
        pieces[index] = artifact.parts
        update.artifact = replace(artifact, parts=[part for piece in pieces.values() for part in piece])
        return previous_parts != artifact.parts

    def _assign_ids_by_content(self, artifacts: list[Artifact]) -> None:
        ids_by_digest: defaultdict[ContentDigest, deque[str]] = defaultdict(deque)
        for artifact_id, record in self._records.items():
            if artifact_id.startswith(_GENERATED_ID_PREFIX):
                ids_by_digest[record.digest].append(artifact_id)
        for artifact in artifacts:
            if matching_ids := ids_by_digest.get(ContentDigest.from_parts(artifact.parts)):
                artifact.artifact_id = matching_ids.popleft()
        unmatched_ids = deque(artifact_id for ids in ids_by_digest.values() for artifact_id in ids)
        for artifact in artifacts:
            artifact.artifact_id = artifact.artifact_id or self._match_grown_artifact(artifact, unmatched_ids)

    def _match_grown_artifact(self, artifact: Artifact, unmatched_ids: deque[str]) -> str:
        if unmatched_ids and self._records[unmatched_ids[0]].digest.remove_prefix(artifact.parts):
            return unmatched_ids.popleft()
        self._prefetched.append(ContentDigest.from_parts(artifact.parts))
        return self._generate_id()

    def _generate_id(self) -> str:
        self._generated_id_count += 1
        return self._get_latest_id()

    def _get_latest_id(self) -> str:
        return f"{_GENERATED_ID_PREFIX}{self._generated_id_count}"
