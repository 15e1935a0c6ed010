"""How the objects of one class become fields of a model file, and come back."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any


class UnknownName(LookupError):
    """A file holds something that this release has no name for."""


@dataclass(frozen=True)
class Stored:
    """A class whose listed attributes are restored as they were.

    Attributes:
        optional: Those of the fields that a file may lack. They then take the class's default.
    """

    module: str
    name: str
    attributes: str = ""
    optional: str = ""

    @property
    def fields(self) -> list[str]:
        return self.attributes.split()

    def resolve(self) -> type:
        return getattr(import_module(f"mtml_convex.{self.module}"), self.name)

    def state(self, value: object) -> dict[str, object]:
        return {field: getattr(value, field) for field in self.fields}

    def build(self, state: Mapping[str, Any]) -> object:
        state = {**{field: getattr(self.resolve(), field) for field in self.optional.split()}, **state}
        self.require_fields(state, self.fields)
        value: object = object.__new__(self.resolve())
        vars(value).update({field: state[field] for field in self.fields})
        return value

    def require_fields(self, state: Mapping[str, Any], fields: list[str]) -> None:
        if set(state) != set(fields):
            raise ValueError(f"{self.name} needs the fields {fields}; got {list(state)}")
