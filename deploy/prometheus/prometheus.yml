# Put alerts.yml, and the targets.json that `hedgerow provision` wrote, beside this file.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: hedgerow
    file_sd_configs:
      - files: [targets.json]
