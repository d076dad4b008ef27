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

  # Both nodes stop after five minutes, and after twenty they are no longer targets.
  - interval: 1m
    input_series:
      - series: up{job="seawall", instance="a"}
        values: 1+0x5 0+0x14 stale
      - series: up{job="seawall", instance="b"}
        values: 1+0x5 0+0x14 stale
      - series: seawall_follow_keeps_slot{origin="shop", instance="a"}
        values: 1+0x5 stale
      - series: seawall_follow_leading{origin="shop", instance="a"}
        values: 1+0x5 stale
      - series: seawall_follow_keeps_slot{origin="alone", instance="b"}
        values: 0+0x5 stale
    alert_rule_test:
      - { eval_time: 5m, alertname: SeawallNodeDown }
      - { eval_time: 5m, alertname: SeawallFleetDown }
      - { eval_time: 5m, alertname: SeawallSlotIdle }
      - eval_time: 10m
        alertname: SeawallNodeDown
        exp_alerts:
          - exp_labels: { job: seawall, instance: a, severity: warning }
            exp_annotations: { summary: Node a does not answer. }
          - exp_labels: { job: seawall, instance: b, severity: warning }
            exp_annotations: { summary: Node b does not answer. }
      - eval_time: 3h
        alertname: SeawallFleetDown
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: No node of Seawall answers. }
      - eval_time: 3h
        alertname: SeawallSlotIdle
        exp_alerts:
          - exp_labels: { origin: shop, severity: page }
            exp_annotations:
              summary: No node reads the replication slot of shop, so its WAL grows.
