rule_files:
  - alerts.yml

scrape_configs:
  - job_name: harness
    static_configs:
      - targets: ["127.0.0.1:10229"]
