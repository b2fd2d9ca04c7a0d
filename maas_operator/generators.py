"""Everything that generates objects, for the operator and for the offline commands."""

from maas_operator.dataplane.external.migration import MIGRATIONS
from maas_operator.dataplane.external.objects import EXTERNAL_ROUTES, PROVIDER_RULES, PROVIDERS
from maas_operator.dataplane.generation import Generator
from maas_operator.dataplane.policies.gateway import DEFAULT_DENIALS
from maas_operator.dataplane.policies.model import AUTH_POLICIES, LIMIT_POLICIES
from maas_operator.platform.ai_tenant import AI_TENANTS
from maas_operator.platform.guard import GUARDS
from maas_operator.platform.shared import SHARED
from maas_operator.platform.tenant import PLATFORMS

GENERATORS: tuple[Generator, ...] = (
    DEFAULT_DENIALS,
    MIGRATIONS,
    PROVIDER_RULES,
    PROVIDERS,
    EXTERNAL_ROUTES,
    AUTH_POLICIES,
    LIMIT_POLICIES,
    AI_TENANTS,
    SHARED,
    PLATFORMS,
    GUARDS,
)
"""Each comes after those whose objects it reads, so that offline one pass is enough."""
