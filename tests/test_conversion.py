"""Conversion between JSON values and typed values."""

import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest

from a2a_async import ConversionError, EncodingError
from a2a_async.conversion import build_json_schema, from_json_value, to_json_value

NOON = datetime(2027, 1, 7, 12, tzinfo=UTC)


class Color(Enum):
    RED = "red"
    BLUE = "blue"


class Item(pydantic.BaseModel, strict=True):
    sku: str = pydantic.Field(alias="SKU")
    quantity: int = pydantic.Field(gt=0)
    added: datetime = NOON


class Coupon(pydantic.BaseModel):
    code: str


@pydantic.dataclasses.dataclass
class Rating:
    stars: int = pydantic.Field(le=5)


@dataclass
class Cat:
    name: str
    color: Color = Color.RED


@dataclass
class Dog:
    name: str
    tricks: int = 0


@dataclass
class Order:
    id: int
    lines: list[Item | Coupon]
    gift: Item | None = None
    related: list[Order] = field(default_factory=list)

    def __post_init__(self):
        if self.id < 0:
            raise ValueError("id must not be negative")


class Shipment(msgspec.Struct, rename="camel", tag=True):
    first_item: Item
    weight: Annotated[int, msgspec.Meta(gt=0)] = 1


class Basket(TypedDict):
    items: dict[int, Item]
    pet: NotRequired[Cat | Dog]


class Pair(NamedTuple):
    item: Item
    count: int = 1


@dataclass
class Page[T]:
    items: list[T]
    extra: object = None


type Tree = Coupon | list[Tree]

ITEM = Item(SKU="a", quantity=2)
ITEM_JSON = {"SKU": "a", "quantity": 2}

EXAMPLES = [
    (Item, ITEM),
    (Rating, Rating(3)),
    (list[Item], [ITEM]),
    (tuple[Item, ...], (ITEM,)),
    (Item | None, None),
    (Cat, Cat("Tom", Color.BLUE)),
    (Cat | Dog, Dog("Rex", 2)),
    (list[Cat | Dog | str], [Cat("Tom"), Dog("Rex"), "fish"]),
    (Order, Order(1, [ITEM, Coupon(code="x")], ITEM, [Order(2, [])])),
    (Shipment, Shipment(ITEM, 3)),
    (Basket, {"items": {1: ITEM}, "pet": Dog("Rex")}),
    (Basket, {"items": {}}),
    (Pair, Pair(ITEM, 2)),
    (Page[Item], Page([ITEM], {"a": 1})),
    (Page[Cat], Page([Cat("Tom")])),
    (Tree, [Coupon(code="x"), [Coupon(code="y")]]),
    (dict[str, Path], {"a": Path("/tmp/a")}),
    (tuple[bytes, datetime, set[int], Literal["a"]], (b"\xff", NOON, {1}, "a")),
    (None, None),
]


UNHASHABLE_INT = Annotated[int, {"unit": "cents"}]
type Prices = list[UNHASHABLE_INT | Coupon | Prices]


@dataclass
class Invoice:
    coupon: Annotated[Coupon, ["optional"]] | None
    total: UNHASHABLE_INT = 0


UNHASHABLE_EXAMPLES = [
    (UNHASHABLE_INT, 1),
    (UNHASHABLE_INT | str, "a"),
    (Prices, [1, [Coupon(code="x")]]),
    (Invoice, Invoice(Coupon(code="x"), 5)),
    (Annotated[Path, []], Path("a")),
    (Annotated[int, pydantic.Field(gt=0), []], 1),
]


@pytest.mark.parametrize(("target_type", "value"), EXAMPLES + UNHASHABLE_EXAMPLES)
def test_round_trip_preserves_type_and_value_and_matches_the_schema(target_type, value):
    json_value = to_json_value(value)
    converted = from_json_value(json_value, target_type)
    assert converted == value
    assert type(converted) is type(value)
    jsonschema.validate(json_value, build_json_schema(target_type))


@pytest.mark.parametrize(
    ("target_type", "value", "path", "expected_reason"),
    [
        (Dog, {"name": "Rex", "tricks": "2"}, "$.tricks", "Expected `int`, got `str`"),
        (Dog, {"name": "Rex", "tricks": 2.5}, "$.tricks", "Expected `int`, got `float`"),
        (list[Dog], [{}], "$[0].name", "Field required, expected `string`"),
        (Cat, {"name": "Tom", "color": "green"}, "$.color", "expected `'blue' | 'red'`"),
        (Item, {"SKU": "a"}, "$.quantity", "Field required, expected `integer`"),
        (list[Item], [ITEM_JSON, {"SKU": "a", "quantity": "x"}], "$[1].quantity", "valid integer"),
        (list[Rating], [{"stars": 6}], "$[0].stars", "less than or equal to 5"),
        (
            Order,
            {"id": 1, "lines": [], "related": [{"id": 2, "lines": [], "gift": {}}]},
            "$.related[0].gift.SKU",
            "string",
        ),
        (Order, {"id": 1, "lines": [{"code": 1}]}, "$.lines[0]", "Coupon: Input should be a valid string at `$.code`"),
        (Order, {"id": -1, "lines": []}, "$", "id must not be negative"),
        (Shipment, {"firstItem": ITEM_JSON, "weight": 0}, "$.weight", "Expected `int` >= 1"),
        (list[Annotated[int, pydantic.Field(gt=0)]], [0], "$[0]", "greater than 0"),
    ],
)
def test_error_names_the_path_and_the_expected_type(target_type, value, path, expected_reason):
    with pytest.raises(ConversionError) as caught:
        from_json_value(value, target_type)
    assert caught.value.path == path
    assert expected_reason in caught.value.reason
    assert not jsonschema.Draft202012Validator(build_json_schema(target_type)).is_valid(value) or path == "$"


@dataclass
class And:
    operands: list[And | Or | bool]


@dataclass
class Or:
    operands: list[And | Or | bool]


def test_an_invalid_leaf_of_a_recursive_union_takes_linear_time():
    expression = "invalid"
    for _ in range(40):  # 2**40 attempts without memoization
        expression = {"operands": [expression]}
    with pytest.raises(ConversionError, match="No member of the union matches"):
        from_json_value(expression, And)


@dataclass(frozen=True)
class Settings:
    verbose: bool = False
    level: int = 1


@pytest.mark.parametrize(
    ("target_type", "value", "expected_json"),
    [
        (Settings, {"level": 2}, {"verbose": False, "level": 2}),
        (dict[str, list[Dog | Cat]], {"a": [{"name": "Rex"}]}, {"a": [{"name": "Rex", "tricks": 0}]}),
        (Page[Dog], {"items": [{"name": "Rex"}]}, {"items": [{"name": "Rex", "tricks": 0}], "extra": None}),
    ],
)
def test_defaults_of_a_decoded_dataclass_are_encoded(target_type, value, expected_json):
    assert to_json_value(from_json_value(value, target_type)) == expected_json


def test_the_first_member_of_a_union_breaks_a_tie():
    assert from_json_value([{"name": "Rex"}], list[Cat | Dog]) == [Cat("Rex")]
    assert from_json_value([{"name": "Rex"}], list[Dog | Cat]) == [Dog("Rex")]


def test_integers_sent_as_protobuf_doubles_are_accepted():
    assert repr(from_json_value({"name": "Rex", "tricks": 2.0}, Dog).tricks) == "2"
    assert from_json_value({"SKU": "a", "quantity": 2.0}, Item) == ITEM
    with pytest.raises(ConversionError):
        from_json_value(1e30, int)


def test_schema_has_an_inlined_root_and_is_a_copy():
    schema = build_json_schema(Dog)
    assert schema["type"] == "object"
    assert "$defs" not in schema
    schema.clear()
    assert build_json_schema(Dog)["required"] == ["name"]
    assert build_json_schema(Order)["required"] == ["id", "lines"]


def test_schema_keeps_distinct_types_of_the_same_name_apart():
    first = pydantic.create_model("Outer", inner=pydantic.create_model("Inner", number=int))
    second = pydantic.create_model("Outer", inner=pydantic.create_model("Inner", text=str))
    validator = jsonschema.Draft202012Validator(build_json_schema(tuple[first, second]))
    assert validator.is_valid([{"inner": {"number": 1}}, {"inner": {"text": "a"}}])
    assert not validator.is_valid([{"inner": {"number": 1}}, {"inner": {"number": 1}}])


class Measurement(pydantic.BaseModel):
    value: float


@pytest.mark.parametrize("value", [object(), Item, [float("nan")], Measurement(value=float("inf")), "\ud800"])
def test_value_without_json_form_raises_encoding_error(value):
    with pytest.raises(EncodingError):
        to_json_value(value)


def test_type_without_json_form_raises_type_error():
    with pytest.raises(TypeError, match="complex has no JSON form"):
        from_json_value([], list[complex])
    with pytest.raises(TypeError, match="complex has no JSON form"):
        build_json_schema(Page[complex])


def test_pydantic_is_not_imported_for_other_types():
    program = """if True:
        import sys
        from a2a_async.conversion import *
        assert from_json_value(to_json_value([1]), list[int] | set[int]) == [1]
        assert build_json_schema(list[int] | set[int])
        assert "pydantic" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)
