"""The Config's status."""

from maas_operator.controller.reports import Report, Reporter, not_ready, ready
from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.platform.lifecycle import is_tearing_down
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AI_TENANT, CONFIG
from maas_operator.wording import some_of


def _report(catalog: Catalog, key: Key, previous: Object) -> Report:
    problem = _problem(catalog, key)
    state = not_ready(problem) if problem else ready("The settings are in force.")
    return Report({"conditions": [state]})


def _problem(catalog: Catalog, key: Key) -> Problem | None:
    config = catalog.get(CONFIG, key)
    if config is None:
        return Problem("InvalidSpec", f"{catalog.flaw(CONFIG, key)}. Correct this.")
    if is_tearing_down(catalog) and (left := catalog.keys(AI_TENANT)):
        message = f"The teardown waits for AITenants {some_of(left)}. See their statuses."
        return Problem("TeardownInProgress", message)
    if config.spec.usage_logging:
        return Problem(
            "Unsupported",
            "This operator does not install the usage-log stack. Set spec.usageLogging to false; "
            "the other settings are in force.",
        )
    return None


CONFIGS = Reporter(CONFIG, _report)
