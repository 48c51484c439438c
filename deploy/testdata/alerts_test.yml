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
          - {labels: '{alertname="HeatsinkRefusingClients"}', value: 1}
          - {labels: '{alertname="HeatsinkStoreUnhealthy"}', value: 1}
          - {labels: '{alertname="HeatsinkSignalUnknown"}', value: 1}
          - {labels: '{alertname="HeatsinkCutOffFromEtcd"}', value: 1}
          - {labels: '{alertname="HeatsinkReloadRefused"}', value: 1}
          - {labels: '{alertname="HeatsinkLeftInBypass"}', value: 1}
