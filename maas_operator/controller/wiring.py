"""What the operator watches, generates and reports."""

from maas_operator.controller.admission import configuration
from maas_operator.controller.bootstrap import BOOTSTRAP
from maas_operator.controller.installation import INSTALLATION
from maas_operator.controller.issuing import AUTHORITY, SERVING_CERTIFICATES
from maas_operator.controller.old_ties import OLD_TIES
from maas_operator.controller.statuses.ai_tenant import AI_TENANTS
from maas_operator.controller.statuses.auth_policy import AUTH_POLICIES
from maas_operator.controller.statuses.config import CONFIGS
from maas_operator.controller.statuses.external import EXTERNAL_REPORTERS
from maas_operator.controller.statuses.model import MODELS
from maas_operator.controller.statuses.subscription import SUBSCRIPTIONS
from maas_operator.controller.statuses.tenant import TENANT_REPORTERS
from maas_operator.controller.tenancy import TENANCY
from maas_operator.controller.token_issuing import GATEWAY_TOKENS
from maas_operator.controller.trial_databases import TRIAL_DATABASES
from maas_operator.dataplane.external.ownership import GO_CONTROLLER_MANAGER, PROVIDER_MANAGER
from maas_operator.dataplane.keys import DATABASE_SECRET
from maas_operator.dataplane.policies.live_config import FILTER_CONFIG_KINDS, FILTER_CONFIG_LABELS
from maas_operator.dataplane.settings import Settings
from maas_operator.generators import GENERATORS
from maas_operator.kube.feed import Watch
from maas_operator.platform import authorino, marks, trust, trusted_ca
from maas_operator.platform.lifecycle import operator_deployment
from maas_operator.platform.prerequisites import VALKEY_SECRET
from maas_operator.platform.warnings import MONITORING_CONFIG
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AnyKind

OPERATOR_GENERATORS = (
    BOOTSTRAP,
    INSTALLATION,
    TRIAL_DATABASES,
    AUTHORITY,
    SERVING_CERTIFICATES,
    GATEWAY_TOKENS,
    TENANCY,
    OLD_TIES,
    *GENERATORS,
)
REPORTERS = (
    MODELS,
    SUBSCRIPTIONS,
    AUTH_POLICIES,
    *EXTERNAL_REPORTERS,
    *TENANT_REPORTERS,
    AI_TENANTS,
    CONFIGS,
)

PLATFORM_KINDS: tuple[AnyKind, ...] = (
    *marks.TENANT_KINDS,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SERVICE_MONITOR,
    kinds.PERSES_DASHBOARD,
    kinds.PERSES_DATASOURCE,
)
"""The namespaced kinds that the platform installs."""


def watches(settings: Settings) -> list[Watch]:
    """Kinds that a cluster has many of are narrowed to the objects that concern us."""
    whole = (
        *kinds.our_kinds(),
        kinds.GATEWAY,
        kinds.GATEWAY_CLASS,
        kinds.HTTP_ROUTE,
        kinds.GRPC_ROUTE,
        kinds.LLM_SERVICE,
        kinds.KUADRANT_AUTH,
        kinds.KUADRANT_LIMIT,
        kinds.SERVICE_ENTRY,
        kinds.DESTINATION_RULE,
        kinds.ENVOY_FILTER,
        kinds.NAMESPACE,
        kinds.AUTHORINO,
        kinds.LIMITADOR,
        kinds.DSC_INITIALIZATION,
    )
    # No AuthConfig has our label: that watch only tells whether Authorino is installed.
    labelled = (*PLATFORM_KINDS, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING, kinds.AUTH_CONFIG)
    return [
        *map(Watch, whole),
        *(Watch(kinds.SECRET, {label: "true"}) for label in labels.SIDECAR_LABELS),
        Watch(kinds.SERVICE, {labels.MANAGED_BY: PROVIDER_MANAGER}),
        Watch(kinds.SERVICE, {labels.MANAGED_BY: GO_CONTROLLER_MANAGER}),
        # What a manually deployed Gateway consists of.
        Watch(kinds.SERVICE, namespace=settings.gateway.namespace),
        Watch(kinds.POD, has_label=labels.GATEWAY_NAME),
        Watch(kinds.DEPLOYMENT, name=authorino.DEPLOYMENT_NAME),
        *(Watch(kind, FILTER_CONFIG_LABELS) for kind in FILTER_CONFIG_KINDS if kind not in whole),
        *(Watch(kind, _platform_labels(kind)) for kind in labelled if kind not in whole),
        *(Watch(kind, namespace=key.namespace, name=key.name) for kind, key in _named(settings)),
    ]


def _platform_labels(kind: AnyKind) -> dict[str, str]:
    return marks.OBSERVABILITY if kind in marks.TELEMETRY_KINDS else marks.PLATFORM


def _named(settings: Settings) -> list[tuple[AnyKind, Key]]:
    named: list[tuple[AnyKind, Key]] = [
        (kinds.DEPLOYMENT, operator_deployment(settings)),
        (kinds.WEBHOOK_CONFIGURATION, Key("", configuration.NAME)),
        (kinds.SECRET, Key(settings.api_namespace, DATABASE_SECRET)),
        (kinds.SECRET, Key(settings.controller_namespace, DATABASE_SECRET)),
        (kinds.SECRET, Key(settings.api_namespace, VALKEY_SECRET)),
        (kinds.CONFIG_MAP, MONITORING_CONFIG),
    ]
    if settings.certificates == "openshift":
        named.append((kinds.CONFIG_MAP, trust.service_ca(settings)))
    if settings.trusted_ca_configmap:
        named.append((kinds.CONFIG_MAP, trusted_ca.get_source_key(settings)))
    return list(dict.fromkeys(named))
