# Prometheus alert rules for nodes that are scraped as the job "heatsink".
groups:
  - name: heatsink
    rules:
      - alert: HeatsinkNodeDown
        expr: up{job="heatsink"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Heatsink on {{ $labels.instance }} does not answer."

      - alert: HeatsinkShardDown
        expr: min by (shard) (heatsink_shard_up) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} cannot be reached, and its keys give errors."

      - alert: HeatsinkRequestsFailing
        expr: >-
          sum by (shard) (rate(heatsink_proxy_request_errors_total{cause=~"unreachable|timeout|broken|busy|moving"}[2m]))
          / sum by (shard) (rate(heatsink_proxy_request_duration_seconds_count[2m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for shard {{ $labels.shard }} fail."

      - alert: HeatsinkRequestsSlow
        expr: >-
          histogram_quantile(0.99, sum by (shard, le)
          (rate(heatsink_proxy_request_duration_seconds_bucket{kind=~"read|write"}[2m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred requests for shard {{ $labels.shard }} takes over 100 ms. Run: heatsink top --sort cost"

      - alert: HeatsinkRefusingClients
        expr: increase(heatsink_proxy_rejected_connections_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has reached max_clients."

      - alert: HeatsinkStoreUnhealthy
        expr: max by (store, signal) (heatsink_throttle_signal_value / heatsink_throttle_signal_threshold) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.signal }} of store {{ $labels.store }} is over twice its threshold. Run: heatsink throttle status"

      - alert: HeatsinkSignalUnknown
        expr: min by (store, signal) (heatsink_throttle_signal_known) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.signal }} of store {{ $labels.store }} cannot be read, so checks are refused."

      - alert: HeatsinkCutOffFromEtcd
        expr: heatsink_state_current == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves on its last known state, and takes no new intervention."

      - alert: HeatsinkReloadRefused
        expr: heatsink_config_reload_ok == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration, and would not restart with it."

      - alert: HeatsinkLeftInBypass
        expr: max(heatsink_hot_mode{mode="bypass"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Hot keys have gone unprotected for an hour. Run: heatsink active"

      # Every node gives the fleet's incidents and held jobs, so these take the maximum and not the sum.
      - alert: HeatsinkIncidentOpen
        expr: max by (kind) (heatsink_incidents{state="open", kind!~"hot_key|skewed_shard"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An incident ({{ $labels.kind }}) is open, and nothing contains it. Run: heatsink incidents"

      - alert: HeatsinkUnevenLoad
        expr: max by (kind) (heatsink_incidents{state="open", kind=~"hot_key|skewed_shard"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An incident ({{ $labels.kind }}) has been open for ten minutes. Run: heatsink incidents"

      - alert: HeatsinkWebhookFailing
        expr: >-
          sum(increase(heatsink_webhook_posts_total{outcome="failed"}[15m])) > 0
          unless sum(increase(heatsink_webhook_posts_total{outcome="ok"}[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Incidents do not reach the webhook. The leading node's log says why."

      - alert: HeatsinkJobsQuarantined
        expr: max(heatsink_jobs_held{state="quarantined"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs are in quarantine, and wait for a person. Run: heatsink jobs held"

      - alert: HeatsinkJobsFallingBehind
        expr: >
          max(heatsink_jobs_held_oldest_seconds{state="parked"}) > 600
          and max(heatsink_jobs_held_oldest_seconds{state="parked"})
            > max(heatsink_jobs_held_oldest_seconds{state="parked"} offset 5m) + 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Parked jobs wait longer and longer, so their rule cannot keep up. Run: heatsink jobs held"

      - alert: HeatsinkJobsHeldLong
        expr: max by (state) (heatsink_jobs_held_oldest_seconds{state!="quarantined"}) > 3600
        labels: {severity: warning}
        annotations:
          summary: "Jobs have been {{ $labels.state }} for over an hour. Run: heatsink jobs held"

      - alert: HeatsinkHeldJobsUnknown
        expr: max(heatsink_jobs_held_known) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No node can count the held jobs. Run: heatsink jobs held"
