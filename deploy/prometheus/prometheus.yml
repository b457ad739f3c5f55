global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Each replica by itself, never through the load balancer.
  - job_name: sibroker
    static_configs:
      - targets: ["broker-1:8651", "broker-2:8651"]
