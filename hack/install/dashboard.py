"""The Grafana dashboard."""

from typing import NamedTuple

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_PANEL_WIDTH, _PANEL_HEIGHT, _ACROSS = 8, 8, 3

# cached_input is a part of input.
_TOKENS = (
    'gen_ai_client_token_usage_sum{gen_ai_request_model=~"$model",'
    'subscription=~"$subscription",gen_ai_token_type=~"input|output"}'
)
_REFUSALS = 'maas_refusals_total{model=~"$model",subscription=~"$subscription"}'


class Panel(NamedTuple):
    title: str
    unit: str
    query: str
    labels: tuple[str, ...]


def _rate(title, unit, series, *labels):
    query = f"sum by ({', '.join(labels)}) (rate({series}[$__rate_interval]))"
    return Panel(title, unit, query, labels)


def _slowest(title, histogram, label):
    buckets = _rate(title, "s", f"{histogram}_bucket", "le", label).query
    return Panel(f"{title}, 99th percentile", "s", f"histogram_quantile(0.99, {buckets})", (label,))


def _level(title, unit, series, *labels):
    return Panel(title, unit, f"max by ({', '.join(labels)}) ({series})", labels)


_SECTIONS = {
    "Tokens and refusals (built-in enforcement)": [
        _rate("Tokens a second, by model", "short", _TOKENS, "gen_ai_request_model"),
        _rate("Tokens a second, by subscription", "short", _TOKENS, "subscription"),
        _rate("Tokens a second, by type", "short", _TOKENS, "gen_ai_token_type", "estimated"),
        _rate("Refusals by model", "reqps", _REFUSALS, "model"),
        _rate("Refusals by subscription", "reqps", _REFUSALS, "subscription"),
        _rate("Refusals by reason", "reqps", _REFUSALS, "reason"),
    ],
    "Sidecar": [
        _slowest("Time in a plugin", "ipp_plugin_duration_seconds", "plugin_type"),
        _slowest("Time to the first chunk", "ipp_request_ttft_seconds", "model"),
        _rate("Answered by the sidecar", "reqps", "ipp_refusals_total", "code"),
        _rate("Passed on", "reqps", "ipp_success_total", "pod"),
        _level("Open requests", "short", "ipp_open_streams", "pod"),
        _level("Bodies in memory", "bytes", "ipp_buffered_bytes", "pod"),
    ],
    "Key service": [
        _rate("Requests", "reqps", "maas_api_http_requests_total", "tenant_name", "status"),
        _slowest("Time to answer", "maas_api_http_request_duration_seconds", "route"),
        _rate("Keys asked for", "reqps", "maas_api_token_mint_total", "result"),
    ],
    "Operator": [
        _level("Resources", "short", "maas_operator_resources", "kind", "phase"),
        _rate("Failed reconciles", "ops", "maas_operator_reconcile_errors_total", "reconciler"),
        _slowest("Time to reconcile", "maas_operator_reconcile_duration_seconds", "reconciler"),
        _level("Waiting", "short", "maas_operator_queue_depth", "queue"),
        _rate("Writes", "ops", "maas_operator_writes_total", "kind"),
        _level("Since the API server last answered", "s", "maas_operator_watch_age_seconds", "pod"),
    ],
}


def dashboard():
    source = {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"}
    choices = [_choice("model", "gen_ai_request_model"), _choice("subscription", "subscription")]
    return {
        "uid": "maas-operator",
        "title": "Models-as-a-Service",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [source, *choices]},
        "panels": [panel | {"id": number} for number, panel in enumerate(_panels(), 1)],
    }


def _choice(name, label):
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": _SOURCE,
        "query": f"label_values(gen_ai_client_token_usage_count, {label})",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        # Also matches the refusals that have no model or subscription.
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def _panels():
    top = 0
    for title, panels in _SECTIONS.items():
        place = {"x": 0, "y": top, "w": _ACROSS * _PANEL_WIDTH, "h": 1}
        yield {"type": "row", "title": title, "collapsed": False, "gridPos": place}
        for position, panel in enumerate(panels):
            row, column = divmod(position, _ACROSS)
            yield _graph(panel, column * _PANEL_WIDTH, top + 1 + row * _PANEL_HEIGHT)
        top += 1 + (row + 1) * _PANEL_HEIGHT


def _graph(panel, left, top):
    legend = " ".join(f"{{{{{label}}}}}" for label in panel.labels)
    return {
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "gridPos": {"x": left, "y": top, "w": _PANEL_WIDTH, "h": _PANEL_HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [{"refId": "A", "expr": panel.query, "legendFormat": legend}],
    }
