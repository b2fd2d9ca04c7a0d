"""Fields that several of our kinds share."""

from typing import Annotated, Literal

from pydantic import Field

from maas_operator.resources.base import Column, Key, Part

DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"

ShortName = Annotated[str, Field(min_length=1, max_length=63)]
LongName = Annotated[str, Field(min_length=1, max_length=253)]
OptionalLabel = Annotated[str, Field(max_length=63, pattern=r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$")]
Int32 = Annotated[int, Field(ge=-(2**31), le=2**31 - 1, json_schema_extra={"format": "int32"})]

PolicyPhase = Literal["Pending", "Active", "Degraded", "Failed", "Invalid"]
RefReason = Literal[
    "Reconciled",
    "ReconcileFailed",
    "PartialFailure",
    "Valid",
    "NotFound",
    "GetFailed",
    "Accepted",
    "AcceptedEnforced",
    "NotAccepted",
    "Enforced",
    "NotEnforced",
    "BackendNotReady",
    "ConditionsNotFound",
    "InvalidSpec",
    "Unknown",
    "NoPairingFound",
    "GovernancePaired",
    "GovernanceGap",
    "RuntimeHealthy",
    "RuntimeHealthFailure",
]
MAX_MESSAGE = 1024

PHASE = Column("Phase", ".status.phase")
READY = Column("Ready", '.status.conditions[?(@.type=="Ready")].status')
REASON = Column("Reason", '.status.conditions[?(@.type=="Ready")].reason')
AGE = Column("Age", ".metadata.creationTimestamp", "date")


class Condition(Part):
    """One aspect of the object's state."""

    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, as one word for programs."""
    message: str
    """The cause and, if something is wrong, the fix."""
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """When `status` last changed."""
    observed_generation: int | None = None
    """The `metadata.generation` that this condition describes."""


class Status(Part):
    observed_generation: int | None = None
    """The `metadata.generation` that this status describes."""
    conditions: list[Condition] | None = None
    """The state in detail."""


class Group(Part):
    """A group of users."""

    name: str
    """The group's name, exactly as the identity provider spells it."""


class Subjects(Part):
    groups: list[Group] = []
    """Every member of these groups."""
    users: list[str] = []
    """These users, by exact name."""

    @property
    def group_names(self) -> list[str]:
        return [group.name for group in self.groups]


class Metering(Part):
    organization_id: str | None = None
    """The organization that usage is attributed to."""
    cost_center: str | None = None
    """The cost center that usage is attributed to."""
    labels: dict[str, str] = {}
    """Further attributes, for reports."""


class ModelReference(Part):
    """A model, by the name of its MaaSModelRef."""

    name: ShortName
    """The MaaSModelRef's name."""
    namespace: ShortName
    """The MaaSModelRef's namespace."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class RefStatus(Part):
    """The state of one object that this one depends on."""

    name: Annotated[str, Field(max_length=253)]
    """That object's name."""
    namespace: Annotated[str, Field(max_length=63)]
    """That object's namespace."""
    ready: bool
    """Whether it does its job."""
    reason: RefReason | None = None
    """Why, as one word for programs."""
    message: Annotated[str, Field(max_length=MAX_MESSAGE)] | None = None
    """The cause and, if something is wrong, the fix."""
