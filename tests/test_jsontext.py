"""Subclasses of scalars, such as LangChain's `chunk.text` and `numpy.float64`, encode as their base types."""

import pytest

from a2a_async import A2AClient, Agent, EncodingError, jsontext
from a2a_async.testing import serve


class Text(str):
    def __str__(self):
        return "not the value"


class Number(float):
    pass


class Count(int):
    pass


def test_scalar_subclasses_encode_as_their_base_types():
    value = {Text("key"): [Text("a"), Number(0.5), Count(3), None]}
    assert jsontext.encode_checked(value) == b'{"key":["a",0.5,3,null]}'


def test_nan_in_a_float_subclass_is_rejected():
    with pytest.raises(EncodingError, match="NaN"):
        jsontext.encode_checked([Number("nan")])


def test_unsupported_type_is_named():
    with pytest.raises(EncodingError, match="complex"):
        jsontext.encode([1j])


async def test_skill_and_client_accept_scalar_subclasses():
    agent = Agent("Scorer")

    @agent.skill
    async def score(task):
        await task.progress(Text("scoring"), Number(50))
        await task.write(Text("score of "))
        await task.write(Text(task.message.text))
        return {"score": Number(0.5)}

    async with serve(agent) as (_, url), A2AClient() as client:
        task = await client.run_task(url, Text("a"), metadata={"weight": Number(2.5)})
    assert (task.text, task.data, task.metadata) == ("score of a", {"score": 0.5}, {"weight": 2.5})
