rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - name: ten good minutes, and then everything is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="heatsink", instance="n1"}', values: 1x10 0x80}
      - {series: 'heatsink_shard_up{shard="a"}', values: 1x10 0x80}
      - {series: 'heatsink_proxy_rejected_connections_total{instance="n1"}', values: 3x10 4+1x80}
      - {series: 'heatsink_throttle_signal_value{store="main", signal="lag"}', values: 1.2x10 5x80}
      - {series: 'heatsink_throttle_signal_threshold{store="main", signal="lag"}', values: 1x91}
      - {series: 'heatsink_throttle_signal_known{store="other", signal="lag"}', values: 1x10 0x80}
      - {series: 'heatsink_proxy_request_errors_total{shard="a", cause="timeout"}', values: 0x10 20+20x80}
      - {series: 'heatsink_proxy_request_errors_total{shard="a", cause="redis"}', values: 0+500x91}
      - {series: 'heatsink_proxy_request_duration_seconds_count{shard="a"}', values: 0+1000x91}
      - {series: 'heatsink_proxy_request_duration_seconds_bucket{shard="a", kind="read", le="0.05"}', values: 0+1000x10 10900+900x80}
      - {series: 'heatsink_proxy_request_duration_seconds_bucket{shard="a", kind="read", le="1"}', values: 0+1000x91}
      - {series: 'heatsink_proxy_request_duration_seconds_bucket{shard="a", kind="read", le="+Inf"}', values: 0+1000x91}
      - {series: 'heatsink_state_current{instance="n1"}', values: 1x10 0x80}
      - {series: 'heatsink_config_reload_ok{instance="n1"}', values: 1x10 0x80}
      - {series: 'heatsink_hot_mode{mode="bypass"}', values: 0x10 1x80}
    promql_expr_test:
      - {eval_time: 10m, expr: ALERTS, exp_samples: []}
      - eval_time: 80m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="HeatsinkNodeDown"}', value: 1}
          - {labels: '{alertname="HeatsinkShardDown"}', value: 1}
          - {labels: '{alertname="HeatsinkRequestsFailing"}', value: 1}
          - {labels: '{alertname="HeatsinkRequestsSlow"}', value: 1}
          - {labels: '{alertname="HeatsinkRefusingClients"}', value: 1}
          - {labels: '{alertname="HeatsinkStoreUnhealthy"}', value: 1}
          - {labels: '{alertname="HeatsinkSignalUnknown"}', value: 1}
          - {labels: '{alertname="HeatsinkCutOffFromEtcd"}', value: 1}
          - {labels: '{alertname="HeatsinkReloadRefused"}', value: 1}
          - {labels: '{alertname="HeatsinkLeftInBypass"}', value: 1}

  - name: incidents that nothing contains, as two nodes report them
    interval: 1m
    input_series:
      - {series: 'heatsink_incidents{instance="n1", kind="unhealthy_store", state="open"}', values: 0 1 0x7 1x20}
      - {series: 'heatsink_incidents{instance="n2", kind="unhealthy_store", state="open"}', values: 0 1 0x7 1x20}
      - {series: 'heatsink_incidents{instance="n1", kind="tenant_flood", state="contained"}', values: 1x30}
      - {series: 'heatsink_incidents{instance="n1", kind="hot_key", state="open"}', values: 0x9 1x20}
    promql_expr_test:
      - {eval_time: 2m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
    alert_rule_test:
      - eval_time: 13m
        alertname: HeatsinkIncidentOpen
        exp_alerts:
          - exp_labels: {severity: critical, kind: unhealthy_store}
            exp_annotations: {summary: "An incident (unhealthy_store) is open, and nothing contains it. Run: heatsink incidents"}
      - {eval_time: 13m, alertname: HeatsinkUnevenLoad, exp_alerts: []}
      - eval_time: 21m
        alertname: HeatsinkUnevenLoad
        exp_alerts:
          - exp_labels: {severity: warning, kind: hot_key}
            exp_annotations: {summary: "An incident (hot_key) has been open for ten minutes. Run: heatsink incidents"}

  - name: a webhook that takes some posts, and then none
    interval: 1m
    input_series:
      - {series: 'heatsink_webhook_posts_total{outcome="failed"}', values: 0+1x60}
      - {series: 'heatsink_webhook_posts_total{outcome="ok"}', values: 0+1x30 30x30}
    alert_rule_test:
      - {eval_time: 30m, alertname: HeatsinkWebhookFailing, exp_alerts: []}
      - eval_time: 55m
        alertname: HeatsinkWebhookFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Incidents do not reach the webhook. The leading node's log says why."}

  - name: jobs that stay held, until no node can count them
    interval: 1m
    input_series:
      - {series: 'heatsink_jobs_held{instance="n1", state="quarantined"}', values: 40x70}
      - {series: 'heatsink_jobs_held{instance="n2", state="quarantined"}', values: 40x70}
      - {series: 'heatsink_jobs_held{instance="n1", state="parked"}', values: 900x70}
      - {series: 'heatsink_jobs_held_oldest_seconds{instance="n1", state="quarantined"}', values: 0+60x70}
      - {series: 'heatsink_jobs_held_oldest_seconds{instance="n1", state="parked"}', values: 0+60x70}
      - {series: 'heatsink_jobs_held_known{instance="n1"}', values: 1x70 0x10}
      - {series: 'heatsink_jobs_held_known{instance="n2"}', values: 1x70 0x10}
      - {series: 'heatsink_jobs_held_known{instance="n3"}', values: 0x80}
    promql_expr_test:
      - {eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - {eval_time: 59m, expr: 'ALERTS{alertstate="firing", alertname!="HeatsinkJobsFallingBehind"}', exp_samples: []}
    alert_rule_test:
      - eval_time: 17m
        alertname: HeatsinkJobsFallingBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Parked jobs wait longer and longer, so their rule cannot keep up. Run: heatsink jobs held"}
      - eval_time: 65m
        alertname: HeatsinkJobsQuarantined
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "40 jobs are in quarantine, and wait for a person. Run: heatsink jobs held"}
      - eval_time: 65m
        alertname: HeatsinkJobsHeldLong
        exp_alerts:
          - exp_labels: {severity: warning, state: parked}
            exp_annotations: {summary: "Jobs have been parked for over an hour. Run: heatsink jobs held"}
      - eval_time: 80m
        alertname: HeatsinkHeldJobsUnknown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No node can count the held jobs. Run: heatsink jobs held"}
