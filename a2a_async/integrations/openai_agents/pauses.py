"""ModelCheckpoint: the pause for a model that stopped before its answer."""

from dataclasses import dataclass

from a2a_async.integrations.core.pauses import Pause, parse_approval


@dataclass(frozen=True)
class ModelCheckpoint(Pause):
    """A run that ended with the `checkpoint_reason` `reason`. The parsed answer is whether it continues."""

    reason: str

    def format_question(self) -> str:
        return f"The model paused ({self.reason}). Continue?"

    def build_details(self) -> object:
        return {"checkpointReason": self.reason}

    def parse_answer(self, answer: object) -> bool:
        if (approved := parse_approval(answer)) is None:
            raise ValueError("Answer yes or no.")
        return approved
