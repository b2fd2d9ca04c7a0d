"""MaaSAuthPolicy: who may call which models."""

import json
from functools import cached_property
from typing import Annotated

from pydantic import Field

from maas_operator.resources.base import Column, CustomResource, Key, Part, Rule
from maas_operator.resources.shapes import (
    AGE,
    PHASE,
    Metering,
    ModelReference,
    PolicyPhase,
    RefStatus,
    ShortName,
    Status,
    Subjects,
)

_SOMEBODY = Rule(
    "(has(self.groups) && size(self.groups) > 0) || (has(self.users) && size(self.users) > 0)",
    lambda subjects: subjects.groups or subjects.users,
    "name at least one group or user",
)


class AuthPolicySpec(Part):
    model_refs: Annotated[list[ModelReference], Field(min_length=1)]
    """The models that the subjects may call."""
    subjects: Annotated[Subjects, _SOMEBODY]
    """Who may call them. One match is enough."""
    metering_metadata: Metering | None = None
    """Attributes for your own records. They do not affect access."""


class GrantStatus(RefStatus):
    """The state of this grant in one model's AuthPolicy."""

    model: ShortName
    """The MaaSModelRef's name."""
    model_namespace: ShortName
    """The MaaSModelRef's namespace."""


class AuthPolicyStatus(Status):
    phase: PolicyPhase | None = None
    """Active when the grant is enforced on every model, Degraded when on some it is not."""
    auth_policies: list[GrantStatus] | None = None
    """The generated AuthPolicy of each model that has a route."""


class MaaSAuthPolicy(CustomResource):
    """Says who may call which models. Lives in a tenant's namespace.

    A caller also needs a MaaSSubscription for the model.
    """

    spec: AuthPolicySpec
    """The subjects and models."""
    status: AuthPolicyStatus | None = None
    """Whether the grant is enforced."""

    columns = (PHASE, AGE, Column("AuthPolicies", ".status.authPolicies[*].name", wide=True))

    @cached_property
    def subject_bytes(self) -> int:
        """The room that the subjects take in a policy: quoted for CEL, and again for JSON."""
        subjects = self.spec.subjects
        return len(json.dumps(json.dumps([*subjects.users, *subjects.group_names])))

    @property
    def models(self) -> list[Key]:
        return list(dict.fromkeys(ref.key for ref in self.spec.model_refs))
