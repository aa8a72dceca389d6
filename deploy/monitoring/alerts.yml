groups:
  - name: sova
    rules:
      - alert: SovaDown
        expr: >-
          up{job="sova"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Sova at {{ $labels.instance }} cannot be scraped."
          description: "Check that it runs, and that the key in the scrape config is still valid."
      - alert: SovaStoreUnavailable
        expr: >-
          sova_store_up{job="sova"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Sova at {{ $labels.instance }} cannot write to its store, and refuses new tasks."
          description: "Free space on the disk, or bring the database back."
      - alert: SovaInternalErrors
        expr: >-
          sum by (instance) (rate(sova_requests_total{job="sova", outcome="INTERNAL_ERROR"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests keep failing inside Sova at {{ $labels.instance }}."
          description: "Its log has the cause."
      - alert: SovaStoreSlow
        expr: >-
          histogram_quantile(0.99, sum by (instance, le) (rate(sova_commit_seconds_bucket{job="sova"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits at {{ $labels.instance }} are slow, and every call waits for two."
          description: "Look at the disk's fsync time, or at the database and the way to it."
      - alert: SovaLoopLagging
        expr: >-
          histogram_quantile(0.9, sum by (instance, le) (rate(sova_loop_lag_seconds_bucket{job="sova"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The event loop at {{ $labels.instance }} is behind, which slows every call."
          description: "Sova is short of CPU, or an async hosted function blocks."
      - alert: SovaAgentsDown
        expr: >-
          sova_agents_down{job="sova"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Agents behind {{ $labels.instance }} do not answer."
          description: "Run `sova agents` to see which."
      - alert: SovaAgentFailing
        expr: >-
          sum by (agent) (rate(sova_turns_total{job="sova", state="failed"}[5m]))
          / sum by (agent) (rate(sova_turns_total{job="sova"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of the tasks of {{ $labels.agent }} fail."
          description: "Run `sova tasks` to see why."
      - alert: SovaBreakerOpen
        expr: >-
          max_over_time(sova_breakers_open{job="sova"}[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls to a replica of {{ $labels.agent }} keep breaking off."
          description: "Look at that replica's own log."
      - alert: SovaQueueSlow
        expr: >-
          histogram_quantile(0.9, sum by (slice, le) (rate(sova_queue_seconds_bucket{job="sova"}[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tasks in the slice {{ $labels.slice }} wait long for a seat."
          description: "Add replicas, or raise the agent's `concurrency` or the slice's share."
      - alert: SovaSliceRefusing
        expr: >-
          sum by (slice, cause) (rate(sova_slice_refused_total{job="sova", cause!="rate"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls in the slice {{ $labels.slice }} are refused as overloaded ({{ $labels.cause }})."
          description: "Run `sova slices` to see where."
      - alert: SovaSliceDegraded
        expr: >-
          sova_slice_degraded{job="sova"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slice {{ $labels.slice }} lacks something that it asked of the network."
          description: "Run `sova slices` to see what."
      - alert: SovaSpansLost
        expr: >-
          sum by (instance) (rate(sova_spans_total{job="sova", outcome!="exported"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Spans from {{ $labels.instance }} do not reach the collector."
          description: "Check the collector, or lower `tracing.sample`."
