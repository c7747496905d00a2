# Prometheus alert rules for `headerlast ingest --metrics`. They expect a scrape job named headerlast.
groups:
  - name: headerlast
    rules:
      - alert: HeaderlastDown
        expr: up{job="headerlast"} == 0 or absent(up{job="headerlast"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: ingest is not running. After exit status 2 or 3, its last log lines say what to do.

      # A standby commits nothing, so these two ask about the writer that is furthest on. A store with no ledger
      # yet gives NaN, which max and min pass over.
      - alert: HeaderlastStalled
        expr: max by (job) (changes(headerlast_last_ledger[5m])) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No ledger has been committed for 10 minutes. Check the source and the database.

      - alert: HeaderlastBehind
        expr: min by (job) (headerlast_lag_seconds) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last committed ledger closed more than a minute ago.

      - alert: HeaderlastSourceFlapping
        expr: increase(headerlast_reconnects_total[15m]) > 20
        labels: {severity: warning}
        annotations:
          summary: The source keeps failing, and is being tried again.

      - alert: HeaderlastSlowCommits
        expr: histogram_quantile(0.99, rate(headerlast_close_to_commit_seconds_bucket[10m])) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Commits take more than 2 seconds. Check the disk or the database.

      # The second half catches the first rejection of a kind, for which there is no earlier sample to rise from.
      - alert: HeaderlastReadingsRejected
        expr: >-
          increase(headerlast_meter_rejections_total[15m]) > 0
          or (headerlast_meter_rejections_total unless headerlast_meter_rejections_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Meter {{ $labels.meter }} rejects readings as {{ $labels.reason }}. See `headerlast rejected`."

      - alert: HeaderlastDevicesSilent
        expr: max by (job, meter) (headerlast_silent_devices) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Meter {{ $labels.meter }} has {{ $value }} silent devices. Give its max_silence to `headerlast series --silent`."
