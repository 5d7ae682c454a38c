"""Records the artifact content that a stream has yielded, and computes what an update adds to it. No I/O."""

from collections.abc import Mapping

from msgspec.structs import astuple, replace

from a2a_async import jsontext
from a2a_async.client.streaming.resume_token import ContentDigest
from a2a_async.model import Artifact, Message, Part, Replacement, TaskArtifactUpdateEvent, TaskReducer

_PART_OVERHEAD = 100  # bytes of memory per part, in addition to its JSON


class ArtifactRecord:
    """The yielded content of one artifact. Most streams never need its digest, so that is computed on demand.

    Attributes:
        size: The approximate memory that the artifact holds, in bytes.
        has_last_chunk: Whether an update with `last_chunk` was the latest to be yielded.
    """

    __slots__ = ("_digest", "has_last_chunk", "size", "unhashed_parts")

    def __init__(self, digest: ContentDigest, unhashed_parts: list[Part], size: int) -> None:
        self._digest = digest
        self.unhashed_parts = unhashed_parts
        self.size = size
        self.has_last_chunk = False

    @property
    def digest(self) -> ContentDigest:
        if self.unhashed_parts:
            self._digest = self._digest.add_parts(self.unhashed_parts)
            self.unhashed_parts = []
        return self._digest


class YieldedArtifacts:
    """Keeps `records` and the artifacts of `reducer` in step. `digests` come from a resume token.

    Attributes:
        records: The record of each artifact, by id.
        size: The sum of the records' sizes.
    """

    def __init__(self, reducer: TaskReducer, digests: Mapping[str, ContentDigest]) -> None:
        self.records = {artifact_id: ArtifactRecord(digest, [], 0) for artifact_id, digest in digests.items()}
        self.size = 0
        self._reducer = reducer

    def get_digests(self) -> dict[str, ContentDigest]:
        return {artifact_id: record.digest for artifact_id, record in self.records.items()}

    def append_chunk(self, update: TaskArtifactUpdateEvent, encoded_size: int) -> bool:
        """Append the parts of `update` to their artifact, or return False if that artifact is unknown."""
        parts = update.artifact.parts
        record = self.records.get(update.artifact.artifact_id)
        if record is None:
            return False
        size = encoded_size + _PART_OVERHEAD * (len(parts) - 1) if encoded_size else estimate_size(update.artifact)
        self.size += size
        record.size += size
        record.unhashed_parts += parts
        record.has_last_chunk = update.last_chunk
        self._reducer.apply_update(update)
        return True

    def put_artifact(self, artifact: Artifact) -> ArtifactRecord:
        """Add `artifact`, or overwrite the one with its id."""
        record = ArtifactRecord(ContentDigest(), list(artifact.parts), estimate_size(artifact))
        previous = self.records.get(artifact.artifact_id)
        self.size += record.size - (previous.size if previous else 0)
        self.records[artifact.artifact_id] = record
        self._reducer.put_artifact(artifact)
        return record

    def apply_whole_artifact(
        self, update: TaskArtifactUpdateEvent, *, may_repeat: bool
    ) -> TaskArtifactUpdateEvent | None:
        """Apply an update that starts or replaces an artifact, and return what to yield for it.

        If the server `may_repeat` content, an identical artifact yields nothing, and a final one that extends the
        yielded chunks yields only the rest. Servers send those for clients that read only the last update.
        """
        previous = self.records.get(update.artifact.artifact_id)
        record = self.put_artifact(update.artifact)
        record.has_last_chunk = update.last_chunk
        if previous is None:
            return update
        if may_repeat and previous.digest == record.digest:
            record.has_last_chunk |= previous.has_last_chunk
            return _build_chunk(update, [Part("")]) if record.has_last_chunk and not previous.has_last_chunk else None
        if may_repeat and update.last_chunk and (new_parts := previous.digest.remove_prefix(update.artifact.parts)):
            return _build_chunk(update, new_parts)
        return Replacement(*astuple(update))

    def apply_snapshot_artifact(self, update: TaskArtifactUpdateEvent) -> TaskArtifactUpdateEvent:
        """Apply `update`, which holds a whole artifact from a snapshot, and return it with only the new content."""
        previous = self.records.get(update.artifact.artifact_id)
        self.put_artifact(update.artifact)
        if previous is None:
            return update
        new_parts = previous.digest.remove_prefix(update.artifact.parts)
        return Replacement(*astuple(update)) if new_parts is None else _build_chunk(update, new_parts)

    def select_changed(self, artifacts: list[Artifact], *, may_lag: bool) -> list[Artifact]:
        """Return those of a snapshot's `artifacts` that differ from the yielded content, and store the equal ones.

        If the snapshot `may_lag` behind the stream, a shorter artifact is not a change.
        """
        changed = []
        for artifact in artifacts:
            record = self.records.get(artifact.artifact_id)
            digest = ContentDigest.from_parts(artifact.parts)
            if record and record.digest == digest:
                self._reducer.put_artifact(artifact)
            elif not (record and may_lag and digest.length < record.digest.length):
                changed.append(artifact)
        return changed

    def select_withdrawn(self, artifacts: list[Artifact]) -> list[Artifact]:
        """Return an empty artifact for each yielded one that is not among a snapshot's `artifacts`."""
        snapshot_ids = {artifact.artifact_id for artifact in artifacts}
        return [
            Artifact([Part("")], artifact_id=artifact_id)
            for artifact_id, record in self.records.items()
            if artifact_id not in snapshot_ids and record.digest.length
        ]

    def covers_length_of(self, artifacts: list[Artifact]) -> bool:
        """Return whether at least as many bytes have been yielded as `artifacts` contain."""
        snapshot_length = sum(ContentDigest.from_parts(artifact.parts).length for artifact in artifacts)
        return snapshot_length <= sum(record.digest.length for record in self.records.values())


def estimate_size(content: Artifact | Message) -> int:
    """Return the approximate memory that `content` holds, in bytes."""
    return len(jsontext.encode(content)) + _PART_OVERHEAD * len(content.parts)


def _build_chunk(update: TaskArtifactUpdateEvent, parts: list[Part]) -> TaskArtifactUpdateEvent:
    return replace(update, artifact=replace(update.artifact, parts=parts), append=True)
