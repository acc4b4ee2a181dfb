# Prometheus alerts. docs/runbook.md says what to do about each, and deploy/alerts_test.yaml tests them.
groups:
  - name: kvroute
    rules:
      - alert: KvrouteNotReady
        expr: kvroute_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The router {{ $labels.instance }} cannot serve requests."
      - alert: KvrouteRequestsFail
        expr: >-
          sum by (model) (rate(kvroute_model_outcomes_total{outcome=~"failed|cut"}[5m]))
          / sum by (model) (rate(kvroute_model_outcomes_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 2% of the requests for {{ $labels.model }} fail or break off."
      - alert: KvrouteRequestsRefused
        expr: >-
          sum by (model) (rate(kvroute_model_outcomes_total{outcome="refused"}[5m]))
          / sum by (model) (rate(kvroute_model_outcomes_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} get 429."
      - alert: KvrouteRequestsRejected
        expr: >-
          sum by (error) (rate(kvroute_request_errors_total{outcome="invalid"}[5m]))
          / scalar(sum(rate(kvroute_model_outcomes_total[5m]))) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests are rejected with {{ $labels.error }}."
      - alert: KvrouteClientsGiveUp
        expr: >-
          sum by (model) (rate(kvroute_model_outcomes_total{outcome="cancelled"}[5m]))
          / sum by (model) (rate(kvroute_model_outcomes_total[5m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clients give up on over 20% of the requests for {{ $labels.model }}."
      - alert: KvrouteStateUnsaved
        expr: kvroute_state_unsaved == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The router {{ $labels.instance }} cannot write its state."
      - alert: KvrouteSaturated
        expr: >-
          max by (model) (kvroute_model_saturation) > 0.95
          unless sum by (model) (rate(kvroute_model_outcomes_total{outcome="ok"}[5m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.model }} are full."
      - alert: KvrouteWorkerDown
        expr: max by (worker) (kvroute_worker_state{fault="true"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.worker }} is out through a fault."
      - alert: KvrouteStreamsSilent
        expr: sum by (worker) (kvroute_worker_silent_streams) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "All streams of the worker {{ $labels.worker }} have gone silent."
      - alert: KvrouteSlowWorker
        expr: max by (worker) (kvroute_worker_slowness) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.worker }} takes over three times as long as the others."
      - alert: KvrouteCacheThrashing
        expr: >-
          sum by (model) (rate(kvroute_model_recomputed_tokens_total[5m]))
          > 0.5 * sum by (model) (rate(kvroute_model_reusable_tokens_total[5m]))
          and sum by (model) (rate(kvroute_model_recomputed_tokens_total[5m]))
          > 0.2 * sum by (model) (rate(kvroute_model_prompt_tokens_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most of what conversations send {{ $labels.model }} again is computed again."
      - alert: KvrouteFloodingTenant
        expr: sum by (tenant) (rate(kvroute_tenant_refusals_total{tenant!=""}[2m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The tenant {{ $labels.tenant }} is refused more than once a second."
      - alert: KvrouteTenantRefused
        expr: >-
          sum by (tenant) (rate(kvroute_tenant_refusals_total{tenant!=""}[5m]))
          > sum by (tenant) (rate(kvroute_usage_requests_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most requests of the tenant {{ $labels.tenant }} are refused."
      - alert: KvrouteTransfersDenied
        expr: sum by (field) (rate(kvroute_transfer_denials_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gate denies KV between workers, over their {{ $labels.field }}."
      - alert: KvrouteStoredKvDenied
        expr: sum by (field) (rate(kvroute_gate_denials_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gate denies workers a KDN's KV, over their {{ $labels.field }}."
      - alert: KvrouteKdnDown
        expr: min by (kdn) (kvroute_kdn_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The knowledge server {{ $labels.kdn }} is down."
      - alert: KvroutePluginQuarantined
        expr: max by (pool) (max_over_time(kvroute_plugin_quarantined[2m])) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A plugin of the pool {{ $labels.pool }} is in quarantine."
      - alert: KvrouteReloadFailed
        expr: increase(kvroute_reloads_failed_total[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The router {{ $labels.instance }} has refused a new config."
