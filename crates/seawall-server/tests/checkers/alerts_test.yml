rule_files:
  - ../../../../docs/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: seawall_filter_rejecting{cache="trusted"}
        values: 1+0x5 0+0x30
      - series: seawall_filter_rejecting{cache="always open"}
        values: 0+0x36
      - series: seawall_reads_total{cache="busy", outcome="local"}
        values: 0+9000x36
      - series: seawall_reads_total{cache="busy", outcome="refused"}
        values: 0+0x15 0+1000x20
    alert_rule_test:
      - { eval_time: 10m, alertname: SeawallGateOpened }
      - { eval_time: 10m, alertname: SeawallReadsUnanswered }
      - eval_time: 30m
        alertname: SeawallGateOpened
        exp_alerts:
          - exp_labels: { cache: trusted, severity: warning }
            exp_annotations: { summary: The gate of trusted has stopped rejecting unknown keys. }
      - eval_time: 30m
        alertname: SeawallReadsUnanswered
        exp_alerts:
          - exp_labels: { cache: busy, severity: page }
            exp_annotations: { summary: Over 1% of the reads of busy are refused or fail. }
