# promtool test rules deploy/alerts_test.yaml
rule_files: [helm/kvroute/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kvroute_ready{instance="bad"}', values: 0x30}
      - {series: 'kvroute_ready{instance="good"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteNotReady}
      - eval_time: 25m
        alertname: KvrouteNotReady
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "The router bad cannot serve requests."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_model_outcomes_total{model="bad",outcome="cut"}', values: 0+5x30}
      - {series: 'kvroute_model_outcomes_total{model="bad",outcome="ok"}', values: 0+95x30}
      - {series: 'kvroute_model_outcomes_total{model="good",outcome="failed"}', values: 0+1x30}
      - {series: 'kvroute_model_outcomes_total{model="good",outcome="ok"}', values: 0+99x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteRequestsFail}
      - eval_time: 25m
        alertname: KvrouteRequestsFail
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations: {summary: "Over 2% of the requests for bad fail or break off."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_model_outcomes_total{model="bad",outcome="refused"}', values: 0+10x30}
      - {series: 'kvroute_model_outcomes_total{model="bad",outcome="ok"}', values: 0+90x30}
      - {series: 'kvroute_model_outcomes_total{model="good",outcome="refused"}', values: 0+1x30}
      - {series: 'kvroute_model_outcomes_total{model="good",outcome="ok"}', values: 0+99x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteRequestsRefused}
      - eval_time: 25m
        alertname: KvrouteRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "Over 5% of the requests for bad get 429."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_model_saturation{model="bad"}', values: 2x30}
      - {series: 'kvroute_model_saturation{model="good"}', values: 0.8x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteSaturated}
      - eval_time: 25m
        alertname: KvrouteSaturated
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "The workers of bad are full."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_worker_state{worker="bad",state="down",fault="true"}', values: 1x30}
      - {series: 'kvroute_worker_state{worker="good",state="draining",fault="false"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteWorkerDown}
      - eval_time: 25m
        alertname: KvrouteWorkerDown
        exp_alerts:
          - exp_labels: {severity: warning, worker: bad}
            exp_annotations: {summary: "The worker bad is out through a fault."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_worker_slowness{worker="bad"}', values: 4x30}
      - {series: 'kvroute_worker_slowness{worker="good"}', values: 1.5x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteSlowWorker}
      - eval_time: 25m
        alertname: KvrouteSlowWorker
        exp_alerts:
          - exp_labels: {severity: warning, worker: bad}
            exp_annotations: {summary: "The worker bad takes over three times as long as the others."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_model_recomputed_tokens_total{model="bad"}', values: 0+80x30}
      - {series: 'kvroute_model_reusable_tokens_total{model="bad"}', values: 0+90x30}
      - {series: 'kvroute_model_prompt_tokens_total{model="bad"}', values: 0+100x30}
      - {series: 'kvroute_model_recomputed_tokens_total{model="good"}', values: 0+5x30}
      - {series: 'kvroute_model_reusable_tokens_total{model="good"}', values: 0+90x30}
      - {series: 'kvroute_model_prompt_tokens_total{model="good"}', values: 0+100x30}
      - {series: 'kvroute_model_recomputed_tokens_total{model="unrepeated"}', values: 0+2x30}
      - {series: 'kvroute_model_reusable_tokens_total{model="unrepeated"}', values: 0+2x30}
      - {series: 'kvroute_model_prompt_tokens_total{model="unrepeated"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteCacheThrashing}
      - eval_time: 25m
        alertname: KvrouteCacheThrashing
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "Most of what conversations send bad again is computed again."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_tenant_refusals_total{tenant="bad"}', values: 0+600x30}
      - {series: 'kvroute_tenant_refusals_total{tenant="good"}', values: 0+6x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteFloodingTenant}
      - eval_time: 25m
        alertname: KvrouteFloodingTenant
        exp_alerts:
          - exp_labels: {severity: warning, tenant: bad}
            exp_annotations: {summary: "The tenant bad is refused more than once a second."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_transfer_denials_total{field="weights"}', values: 0+5x30}
      - {series: 'kvroute_transfer_denials_total{field="past"}', values: 7x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteTransfersDenied}
      - eval_time: 25m
        alertname: KvrouteTransfersDenied
        exp_alerts:
          - exp_labels: {severity: warning, field: weights}
            exp_annotations: {summary: "The gate denies KV between workers, over their weights."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_gate_denials_total{field="kv_cache.dtype"}', values: 0+5x30}
      - {series: 'kvroute_gate_denials_total{field="past"}', values: 7x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteStoredKvDenied}
      - eval_time: 25m
        alertname: KvrouteStoredKvDenied
        exp_alerts:
          - exp_labels: {severity: warning, field: kv_cache.dtype}
            exp_annotations: {summary: "The gate denies workers a KDN's KV, over their kv_cache.dtype."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_kdn_up{kdn="bad"}', values: 0x30}
      - {series: 'kvroute_kdn_up{kdn="good"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteKdnDown}
      - eval_time: 25m
        alertname: KvrouteKdnDown
        exp_alerts:
          - exp_labels: {severity: critical, kdn: bad}
            exp_annotations: {summary: "The knowledge server bad is down."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_plugin_quarantined{pool="bad"}', values: 1x30}
      - {series: 'kvroute_plugin_quarantined{pool="good"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvroutePluginQuarantined}
      - eval_time: 25m
        alertname: KvroutePluginQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, pool: bad}
            exp_annotations: {summary: "A plugin of the pool bad is in quarantine."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_reloads_failed_total{instance="bad"}', values: 0+1x30}
      - {series: 'kvroute_reloads_failed_total{instance="good"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteReloadFailed}
      - eval_time: 25m
        alertname: KvrouteReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The router bad has refused a new config."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_request_errors_total{outcome="invalid",error="bad"}', values: 0+10x30}
      - {series: 'kvroute_request_errors_total{outcome="invalid",error="rare"}', values: 0+1x30}
      - {series: 'kvroute_model_outcomes_total{model="m",outcome="ok"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteRequestsRejected}
      - eval_time: 25m
        alertname: KvrouteRequestsRejected
        exp_alerts:
          - exp_labels: {severity: warning, error: bad}
            exp_annotations: {summary: "Over 5% of the requests are rejected with bad."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_model_outcomes_total{model="bad",outcome="cancelled"}', values: 0+5x30}
      - {series: 'kvroute_model_outcomes_total{model="good",outcome="cancelled"}', values: 0+5x30}
      - {series: 'kvroute_model_outcomes_total{model="good",outcome="ok"}', values: 0+95x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteClientsGiveUp}
      - eval_time: 25m
        alertname: KvrouteClientsGiveUp
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "Clients give up on over 20% of the requests for bad."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_state_unsaved{instance="bad"}', values: 1x30}
      - {series: 'kvroute_state_unsaved{instance="good"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteStateUnsaved}
      - eval_time: 25m
        alertname: KvrouteStateUnsaved
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The router bad cannot write its state."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_tenant_refusals_total{tenant="bad"}', values: 0+2x30}
      - {series: 'kvroute_usage_requests_total{tenant="bad"}', values: 0x30}
      - {series: 'kvroute_tenant_refusals_total{tenant="good"}', values: 0+2x30}
      - {series: 'kvroute_usage_requests_total{tenant="good"}', values: 0+50x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteTenantRefused}
      - eval_time: 25m
        alertname: KvrouteTenantRefused
        exp_alerts:
          - exp_labels: {severity: warning, tenant: bad}
            exp_annotations: {summary: "Most requests of the tenant bad are refused."}
  - interval: 1m
    input_series:
      - {series: 'kvroute_worker_silent_streams{worker="bad"}', values: 4x30}
      - {series: 'kvroute_worker_silent_streams{worker="good"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: KvrouteStreamsSilent}
      - eval_time: 25m
        alertname: KvrouteStreamsSilent
        exp_alerts:
          - exp_labels: {severity: warning, worker: bad}
            exp_annotations: {summary: "All streams of the worker bad have gone silent."}
