"""What every resource model is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""

STORED = "stored"
"""The validation context of an object that a cluster holds, perhaps under an older schema."""

_FIELD_SETS: dict[frozenset[str], set[str]] = {}


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> "Key":
        return cls(raw["metadata"].get("namespace", ""), raw["metadata"]["name"])

    @classmethod
    def parse(cls, text: str, default_namespace: str = "") -> "Key":
        namespace, slash, name = text.partition("/")
        return cls(namespace, name) if slash else cls(default_namespace, text)


@dataclass(frozen=True)
class Rule:
    """A constraint that OpenAPI cannot state: CEL for the API server, Python for us."""

    cel: str
    check: Callable[[Any], object] | None
    """None for a rule on updates, which only the API server can judge."""
    message: str
    binds_stored: bool = True

    def holds(self, value: object) -> bool:
        return self.check is None or bool(self.check(value))

    def schema(self) -> Object:
        return {"rule": self.cel, "message": self.message}

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        def validate(value: Any, info: ValidationInfo) -> Any:
            if (self.binds_stored or info.context != STORED) and not self.holds(value):
                raise PydanticCustomError("rule", self.message)
            return value

        return core_schema.with_info_after_validator_function(validate, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Object:
        return {**handler(schema), "x-kubernetes-validations": [self.schema()]}


class Part(BaseModel):
    """A field's docstring becomes its description in `kubectl explain`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        defer_build=True,
        frozen=True,
        strict=True,
        use_attribute_docstrings=True,
    )

    def model_post_init(self, context: Any, /) -> None:
        # Each part's own set of its fields' names would be the largest thing in a catalog.
        given = self.__pydantic_fields_set__
        shared = _FIELD_SETS.setdefault(frozenset(given), given)
        object.__setattr__(self, "__pydantic_fields_set__", shared)


class OwnerReference(Part):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class Metadata(Part):
    """Without resourceVersion and finalizers, so that bookkeeping never looks like an edit."""

    name: str
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []


class Resource(Part):
    metadata: Metadata

    rules: ClassVar[tuple[Rule, ...]] = ()
    """Rules on the whole object; they are the only ones that can see its name."""

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def terminating(self) -> bool:
        return bool(self.metadata.deletion_timestamp)

    @property
    def seniority(self) -> tuple[str, Key]:
        """Sorts older objects first; one that is not created yet is the youngest."""
        return self.metadata.creation_timestamp or "~", self.key


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


class CustomResource(Resource):
    """A kind whose CRD is generated from its model."""

    columns: ClassVar[tuple[Column, ...]] = ()
    short_names: ClassVar[tuple[str, ...]] = ()


def named(name: str) -> Rule:
    return Rule(
        f"self.metadata.name == '{name}'",
        lambda resource: resource.metadata.name == name,
        f"the name must be {name}",
    )
