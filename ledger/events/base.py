"""What all events are made of. No field is a float, an unbounded integer or untyped."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Int = Annotated[int, Meta(ge=0, le=2**53)]
"""Exact in every JSON reader."""

Digest = Annotated[str, Meta(min_length=64, max_length=64)]
"""A SHA-256 in hex."""

Day = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\d$")]

Fault = Literal["seller", "prober"]


class Value(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """An immutable record with no cycles."""


class Event(Value, frozen=True, tag_field="type"):
    """Subclasses give their stored name as `tag="noun.verbed"`."""

    @classmethod
    def type_name(cls) -> str:
        return str(cls.__struct_config__.tag)


class EndpointEvent(Event, frozen=True):
    """An event in one endpoint's history."""

    url: str
