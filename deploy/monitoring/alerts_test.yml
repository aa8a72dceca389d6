# promtool test rules alerts_test.yml
# Each alert fires on the first series of its pair, and stays quiet on the second.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sova",instance="a"}', values: 0x40}
    alert_rule_test:
      - alertname: SovaDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: critical, job: sova, instance: a}
            exp_annotations:
              summary: "Sova at a cannot be scraped."
              description: "Check that it runs, and that the key in the scrape config is still valid."
  - interval: 1m
    input_series:
      - {series: 'up{job="sova",instance="a"}', values: 1x40}
    alert_rule_test:
      - {alertname: SovaDown, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_store_up{job="sova",instance="a"}', values: 0x40}
    alert_rule_test:
      - alertname: SovaStoreUnavailable
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: critical, job: sova, instance: a}
            exp_annotations:
              summary: "Sova at a cannot write to its store, and refuses new tasks."
              description: "Free space on the disk, or bring the database back."
  - interval: 1m
    input_series:
      - {series: 'sova_store_up{job="sova",instance="a"}', values: 1x40}
    alert_rule_test:
      - {alertname: SovaStoreUnavailable, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_requests_total{job="sova",instance="a",outcome="INTERNAL_ERROR"}', values: 0+1x40}
    alert_rule_test:
      - alertname: SovaInternalErrors
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Requests keep failing inside Sova at a."
              description: "Its log has the cause."
  - interval: 1m
    input_series:
      - {series: 'sova_requests_total{job="sova",instance="a",outcome="UNAUTHENTICATED"}', values: 0+50x40}
    alert_rule_test:
      - {alertname: SovaInternalErrors, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_commit_seconds_bucket{job="sova",instance="a",le="0.25"}', values: 0+0x40}
      - {series: 'sova_commit_seconds_bucket{job="sova",instance="a",le="1.0"}', values: 0+60x40}
      - {series: 'sova_commit_seconds_bucket{job="sova",instance="a",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - alertname: SovaStoreSlow
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Commits at a are slow, and every call waits for two."
              description: "Look at the disk's fsync time, or at the database and the way to it."
  - interval: 1m
    input_series:
      - {series: 'sova_commit_seconds_bucket{job="sova",instance="a",le="0.25"}', values: 0+60x40}
      - {series: 'sova_commit_seconds_bucket{job="sova",instance="a",le="1.0"}', values: 0+60x40}
      - {series: 'sova_commit_seconds_bucket{job="sova",instance="a",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: SovaStoreSlow, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_loop_lag_seconds_bucket{job="sova",instance="a",le="0.1"}', values: 0+0x40}
      - {series: 'sova_loop_lag_seconds_bucket{job="sova",instance="a",le="1.0"}', values: 0+60x40}
      - {series: 'sova_loop_lag_seconds_bucket{job="sova",instance="a",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - alertname: SovaLoopLagging
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The event loop at a is behind, which slows every call."
              description: "Sova is short of CPU, or an async hosted function blocks."
  - interval: 1m
    input_series:
      - {series: 'sova_loop_lag_seconds_bucket{job="sova",instance="a",le="0.1"}', values: 0+60x40}
      - {series: 'sova_loop_lag_seconds_bucket{job="sova",instance="a",le="1.0"}', values: 0+60x40}
      - {series: 'sova_loop_lag_seconds_bucket{job="sova",instance="a",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: SovaLoopLagging, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_agents_down{job="sova",instance="a"}', values: 2x40}
    alert_rule_test:
      - alertname: SovaAgentsDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: sova, instance: a}
            exp_annotations:
              summary: "Agents behind a do not answer."
              description: "Run `sova agents` to see which."
  - interval: 1m
    input_series:
      - {series: 'sova_agents_down{job="sova",instance="a"}', values: 0x16 1x2 0x20}
    alert_rule_test:
      - {alertname: SovaAgentsDown, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_turns_total{job="sova",instance="a",agent="triage",state="failed"}', values: 0+20x40}
      - {series: 'sova_turns_total{job="sova",instance="a",agent="triage",state="completed"}', values: 0+80x40}
    alert_rule_test:
      - alertname: SovaAgentFailing
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, agent: triage}
            exp_annotations:
              summary: "More than a tenth of the tasks of triage fail."
              description: "Run `sova tasks` to see why."
  - interval: 1m
    input_series:
      - {series: 'sova_turns_total{job="sova",instance="a",agent="triage",state="failed"}', values: 0+5x40}
      - {series: 'sova_turns_total{job="sova",instance="a",agent="triage",state="completed"}', values: 0+95x40}
    alert_rule_test:
      - {alertname: SovaAgentFailing, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_breakers_open{job="sova",instance="a",agent="triage"}', values: 1x40}
    alert_rule_test:
      - alertname: SovaBreakerOpen
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: sova, instance: a, agent: triage}
            exp_annotations:
              summary: "Calls to a replica of triage keep breaking off."
              description: "Look at that replica's own log."
  - interval: 1m
    input_series:
      - {series: 'sova_breakers_open{job="sova",instance="a",agent="triage"}', values: 0x40}
    alert_rule_test:
      - {alertname: SovaBreakerOpen, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_queue_seconds_bucket{job="sova",instance="a",slice="bulk",le="10.0"}', values: 0+0x40}
      - {series: 'sova_queue_seconds_bucket{job="sova",instance="a",slice="bulk",le="60.0"}', values: 0+60x40}
      - {series: 'sova_queue_seconds_bucket{job="sova",instance="a",slice="bulk",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - alertname: SovaQueueSlow
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, slice: bulk}
            exp_annotations:
              summary: "Tasks in the slice bulk wait long for a seat."
              description: "Add replicas, or raise the agent's `concurrency` or the slice's share."
  - interval: 1m
    input_series:
      - {series: 'sova_queue_seconds_bucket{job="sova",instance="a",slice="bulk",le="10.0"}', values: 0+60x40}
      - {series: 'sova_queue_seconds_bucket{job="sova",instance="a",slice="bulk",le="60.0"}', values: 0+60x40}
      - {series: 'sova_queue_seconds_bucket{job="sova",instance="a",slice="bulk",le="+Inf"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: SovaQueueSlow, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_slice_refused_total{job="sova",instance="a",slice="bulk",cause="queue"}', values: 0+60x40}
    alert_rule_test:
      - alertname: SovaSliceRefusing
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, slice: bulk, cause: queue}
            exp_annotations:
              summary: "Calls in the slice bulk are refused as overloaded (queue)."
              description: "Run `sova slices` to see where."
  - interval: 1m
    input_series:
      - {series: 'sova_slice_refused_total{job="sova",instance="a",slice="bulk",cause="rate"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: SovaSliceRefusing, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_slice_degraded{job="sova",instance="a",slice="bulk"}', values: 1x40}
    alert_rule_test:
      - alertname: SovaSliceDegraded
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: sova, instance: a, slice: bulk}
            exp_annotations:
              summary: "The slice bulk lacks something that it asked of the network."
              description: "Run `sova slices` to see what."
  - interval: 1m
    input_series:
      - {series: 'sova_slice_degraded{job="sova",instance="a",slice="bulk"}', values: 0x40}
    alert_rule_test:
      - {alertname: SovaSliceDegraded, eval_time: 19m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'sova_spans_total{job="sova",instance="a",outcome="dropped"}', values: 0+9x40}
    alert_rule_test:
      - alertname: SovaSpansLost
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: "Spans from a do not reach the collector."
              description: "Check the collector, or lower `tracing.sample`."
  - interval: 1m
    input_series:
      - {series: 'sova_spans_total{job="sova",instance="a",outcome="exported"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: SovaSpansLost, eval_time: 19m, exp_alerts: []}
