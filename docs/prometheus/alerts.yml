# Alerts for Seawall. The thresholds are a start: set them from your own traffic. They take the scrape job to be
# named seawall. docs/runbook.md has an entry for each.
groups:
  - name: seawall
    rules:
      - alert: SeawallNodeDown
        expr: up{job="seawall"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} does not answer.

      # It also fires when service discovery has dropped every target.
      - alert: SeawallFleetDown
        expr: absent(up{job="seawall"} == 1)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No node of Seawall answers.

      # With every node stopped there is nothing to scrape, so this goes by what was last seen.
      - alert: SeawallSlotIdle
        expr: |
          max by (origin) (last_over_time(seawall_follow_keeps_slot[7d])) == 1
            unless max by (origin) (seawall_follow_leading) == 1
        for: 10m
        labels: { severity: page }
        annotations:
          summary: No node reads the replication slot of {{ $labels.origin }}, so its WAL grows.

      - alert: SeawallReloadFailed
        expr: seawall_config_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} refused its config, and runs the old one.

      - alert: SeawallCacheNotOpen
        expr: seawall_unopened > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.instance }} has caches or lists that it could not open.

      - alert: SeawallOriginFailing
        expr: seawall_breaker_open == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Origin {{ $labels.origin }} is failing, and is sent only probes.

      # Stale values can hide this from readers for a while.
      - alert: SeawallCacheFailing
        expr: seawall_cache_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The queries of cache {{ $labels.cache }} are failing.

      - alert: SeawallReadsUnanswered
        expr: |
          sum by (cache) (rate(seawall_reads_total{outcome=~"refused|failed"}[5m]))
            / sum by (cache) (rate(seawall_reads_total[5m])) > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Over 1% of the reads of {{ $labels.cache }} are refused or fail.

      - alert: SeawallStoreOutOfTouch
        expr: seawall_store_in_touch == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Cache {{ $labels.cache }} cannot reach its store, and refuses writes.

      - alert: SeawallStoreShardDown
        expr: seawall_store_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Redis at {{ $labels.shard }} does not answer.

      - alert: SeawallStoreFull
        expr: seawall_store_full == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis at {{ $labels.shard }} is full, and takes no values.

      - alert: SeawallReadsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (cache, le) (rate(seawall_read_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of the reads of {{ $labels.cache }} take more than 250 ms.

      # A gate with neither `trust` nor `follow` is always open, and is left out.
      - alert: SeawallGateOpened
        expr: seawall_filter_rejecting == 0 and max_over_time(seawall_filter_rejecting[1d]) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The gate of {{ $labels.cache }} has stopped rejecting unknown keys.

      - alert: SeawallFilterFailing
        expr: seawall_filter_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The filter of {{ $labels.cache }} cannot be built, stored or loaded.

      - alert: SeawallFollowingBehind
        expr: seawall_follow_current == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Changes to {{ $labels.origin }} are not being applied in time.

      - alert: SeawallFollowingHoldsLog
        expr: seawall_follow_held_bytes > 1024 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Origin {{ $labels.origin }} keeps over 1 GiB of its log for Seawall.

      - alert: SeawallUnannouncedWrites
        expr: increase(seawall_audit_mismatches_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Rows of {{ $labels.cache }} change without Seawall being told.

      - alert: SeawallLostEntries
        expr: increase(seawall_bulk_losses_total{cause!~"clear|soft_clear"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Cache {{ $labels.cache }} lost entries in bulk ({{ $labels.cause }}).
