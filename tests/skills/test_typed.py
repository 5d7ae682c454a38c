"""Typed input and results, their schemas in the card, and routing by data."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import msgspec
import pydantic
import pytest

from a2a_async import SCHEMAS_EXTENSION, Agent, ConversionError, InputRequired, InvalidParamsError, Part, Rejected
from a2a_async.testing import serve

if TYPE_CHECKING:
    from decimal import Decimal


class ModelOrder(pydantic.BaseModel):
    id: int


@dataclass
class DataclassOrder:
    id: int


class StructOrder(msgspec.Struct):
    id: int


class DictOrder(TypedDict):
    id: int


@dataclass
class Refund:
    id: int
    reason: str


@dataclass
class Search:
    query: str = ""


class Receipt(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


def create_agent(**input_types):
    """Return an agent with one skill per keyword, which returns its own id. None makes an untyped skill."""
    agent = Agent("Orders")
    for skill_id, input_type in input_types.items():

        async def typed(task, value: input_type, skill_id=skill_id):
            return skill_id

        async def untyped(task, skill_id=skill_id):
            return skill_id

        agent.skill(typed if input_type else untyped, id=skill_id)
    return agent


@pytest.mark.parametrize("order_type", [ModelOrder, DataclassOrder, StructOrder, DictOrder])
@pytest.mark.parametrize("direct", [False, True])
async def test_each_kind_of_record_is_input_and_result(order_type, direct, protocol):
    agent = Agent("Orders")

    @agent.skill(direct=direct)
    async def increment(task, order: order_type) -> order_type:
        assert order == order_type(id=7)
        return order_type(id=8)

    async with serve(agent) as (client, url):
        for content in (order_type(id=7), {"id": 7.0}, '{"id": 7}', [Part("Please"), Part(data={"id": 7})]):
            task = await client.run_task(url, content, protocol=protocol)
            assert task.parse_data(order_type) == order_type(id=8)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"id": "seven"}, "Expected `int`, got `str` at `$.id`"),
        ({}, "Field required, expected `integer` at `$.id`"),
        ("order seven", "Expected a data part or JSON text, got 'order seven'"),
        ("[" * 200 + "]" * 200, "nested more than 100 levels"),
    ],
    ids=["type", "missing", "text", "depth"],
)
async def test_invalid_input_is_rejected_before_a_task_exists(content, expected_message):
    agent = create_agent(lookup=DataclassOrder)
    async with serve(agent) as (client, url):
        context_id = (await client.run_task(url, {"id": 1})).context_id
        with pytest.raises(InvalidParamsError) as caught:
            await client.run_task(url, content, context_id=context_id)
        assert len([task async for task in client.list_tasks(url, context_id=context_id)]) == 1
    assert expected_message in str(caught.value)


async def test_a_later_turn_receives_the_first_messages_input():
    agent = Agent("Orders")

    @agent.skill
    async def refund(task, order: ModelOrder) -> Receipt | InputRequired:
        return Receipt(orderId=order.id) if task.message.text == "yes" else InputRequired(order)

    async with serve(agent) as (client, url):
        task = await client.run_task(url, ModelOrder(id=7))
        assert task.data == {"id": 7}
        task = await client.run_task(url, "yes", task_id=task.id)
    assert task.data == {"orderId": 7}
    with pytest.raises(ConversionError, match=r"\$\.id"):
        task.parse_data(ModelOrder)


async def test_the_card_publishes_the_schemas():
    agent = create_agent(chat=None)
    async with serve(agent) as (client, url):
        assert not (await client.discover(url)).has_extension(SCHEMAS_EXTENSION)

    @agent.skill
    async def refund(task, order: Refund) -> Receipt | Rejected: ...

    @agent.skill
    async def price(task: Decimal) -> Decimal | str: ...

    async with serve(agent) as (client, url):
        card = await client.discover(url)
    input_schema, output_schema = card.get_skill_schemas("refund")
    assert input_schema["required"] == ["id", "reason"]
    assert output_schema["properties"]["orderId"]["type"] == "integer"
    assert card.get_skill_schemas("chat") == card.get_skill_schemas("price") == (None, None)


@pytest.mark.parametrize(
    ("content", "expected_skill"),
    [
        ({"id": 7}, "lookup"),
        ('{"id": 7}', "lookup"),
        ({"id": 7, "reason": "broken"}, "refund"),
        ({"query": "shoes"}, "search"),
        ({"unrelated": 1}, "chat"),
        ("Hello", "chat"),
    ],
)
async def test_a_message_without_a_skill_is_routed_by_its_data(content, expected_skill):
    async with serve(create_agent(lookup=ModelOrder, refund=Refund, search=Search, chat=None)) as (client, url):
        assert (await client.run_task(url, content)).text == expected_skill


async def test_ambiguous_or_invalid_data_names_the_skills():
    async with serve(create_agent(lookup=ModelOrder, delete=DictOrder, refund=Refund)) as (client, url):
        with pytest.raises(InvalidParamsError, match="fits the skills lookup, delete"):
            await client.run_task(url, {"id": 7})
        with pytest.raises(InvalidParamsError, match="skill 'refund'"):
            await client.run_task(url, {"id": "seven", "reason": "broken"})
        assert (await client.run_task(url, {"id": 7}, skill="delete")).text == "delete"


async def test_a_decorated_skill_and_a_str_parameter():
    async def shout(task, text: str):
        return text.upper()

    @functools.wraps(shout)
    async def wrapper(*args, **kwargs):
        return await shout(*args, **kwargs)

    agent = Agent("Shouter")
    agent.skill(wrapper)
    async with serve(agent) as (client, url):
        assert (await client.run_task(url, '"hi"')).text == '"HI"'


async def no_parameters(): ...
async def three_parameters(task, order: Refund, extra): ...
async def keyword_only(task, *, order: Refund): ...
async def unannotated(task, order): ...
async def undefined_type(task, order: Decimal): ...
async def unsupported_type(task, order: complex): ...


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (no_parameters, "must take"),
        (three_parameters, "must take"),
        (keyword_only, "must take"),
        (unannotated, "'order' of the skill unannotated needs a type annotation"),
        (undefined_type, "Decimal, which must be defined before"),
        (unsupported_type, "complex has no JSON form"),
    ],
)
def test_an_invalid_signature_is_rejected_at_registration(function, expected_message):
    with pytest.raises(TypeError, match=expected_message):
        Agent("Invalid").skill(function)
