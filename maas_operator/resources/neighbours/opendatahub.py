"""Open Data Hub's DSCInitialization."""

from maas_operator.resources.base import Part, Resource
from maas_operator.resources.neighbours.conditions import SeenCondition


class ConditionsStatus(Part):
    conditions: list[SeenCondition] = []


class DSCInitialization(Resource):
    status: ConditionsStatus = ConditionsStatus.model_construct()
