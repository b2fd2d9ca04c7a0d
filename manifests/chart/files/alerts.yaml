groups:
  - name: maas-operator
    rules:
      - alert: MaaSOperatorHasNoLeader
        expr: absent(maas_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator replica is writing, so new grants and limits do not take effect.
          runbook: docs/runbook.md#maasoperatorhasnoleader
      - alert: MaaSOperatorWatchIsStale
        expr: max by (pod) (maas_operator_watch_age_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has not heard from the API server for minutes."
          runbook: docs/runbook.md#maasoperatorwatchisstale
      - alert: MaaSReconcilesFail
        expr: sum by (reconciler) (rate(maas_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The reconciler {{ $labels.reconciler }} keeps failing."
          runbook: docs/runbook.md#maasreconcilesfail
      - alert: MaaSResourcesAreUnhealthy
        expr: max by (kind, phase) (maas_operator_resources{phase=~"Failed|Invalid|Unhealthy"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of kind {{ $labels.kind }} are {{ $labels.phase }}."
          runbook: docs/runbook.md#maasresourcesareunhealthy
  - name: maas-traffic
    rules:
      - alert: MaaSCallsCannotBeChecked
        expr: sum(rate(maas_refusals_total{reason="unavailable"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Calls get 503, because their key or their budget cannot be checked.
          runbook: docs/runbook.md#maascallscannotbechecked
      - alert: MaaSProviderIsUnusable
        expr: sum by (code) (rate(ipp_refusals_total{code=~"no_provider|provider_credentials"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to an external model are refused with {{ $labels.code }}."
          runbook: docs/runbook.md#maasproviderisunusable
      - alert: MaaSSidecarIsSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le, plugin_type) (rate(ipp_plugin_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The plugin {{ $labels.plugin_type }} delays one call in 100 by over 50 ms."
          runbook: docs/runbook.md#maassidecarisslow
      - alert: MaaSKeyServiceFails
        expr: >-
          sum by (tenant_name) (rate(maas_api_http_requests_total{status=~"5.."}[5m]))
          / sum by (tenant_name) (rate(maas_api_http_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The key service of {{ $labels.tenant_name }} fails over 5% of its requests."
          runbook: docs/runbook.md#maaskeyservicefails
      - alert: MaaSUsageIsEstimated
        expr: >-
          sum by (gen_ai_request_model) (rate(gen_ai_client_token_usage_sum{estimated="true"}[30m]))
          / sum by (gen_ai_request_model) (rate(gen_ai_client_token_usage_sum[30m])) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Most tokens charged for {{ $labels.gen_ai_request_model }} are estimates."
          runbook: docs/runbook.md#maasusageisestimated
