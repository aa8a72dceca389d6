# Scrapes one Sova and loads the alert rules: prometheus --config.file=prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: sova  # The rules and the dashboard go by this name.
    authorization:
      credentials_file: sova.key  # From `sova keys`. It sees the agents that its caller may call.
    static_configs:
      - targets: ["127.0.0.1:8700"]
