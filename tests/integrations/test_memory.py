from hypothesis import given
from hypothesis import strategies as st

from a2a_async import jsontext
from a2a_async.integrations.core.memory import Memory, trim_memory


def starts_turn(message):
    return message.startswith("user")


@given(st.lists(st.lists(st.text(max_size=30), max_size=3), max_size=8), st.integers(60, 500))
def test_trimming_keeps_the_newest_whole_turns_that_fit(replies_by_turn, max_size):
    turns = [[f"user {number}", *(f"model {text}" for text in texts)] for number, texts in enumerate(replies_by_turn)]
    suffixes = [[message for turn in turns[start:] for message in turn] for start in range(len(turns) + 1)]
    expected = next(suffix for suffix in suffixes if len(jsontext.encode(Memory(suffix, "state"))) <= max_size)
    assert trim_memory(Memory(suffixes[0], "state"), starts_turn, max_size) == Memory(expected, "state")


def test_a_state_that_alone_exceeds_the_limit_is_dropped_with_a_warning(caplog):
    assert trim_memory(Memory(["user"], "x" * 200), starts_turn, 100) == Memory()
    assert "size limit (100 bytes)" in caplog.text
