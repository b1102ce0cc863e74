# Prometheus rules for /metrics, scraped as the job `probelog`.
groups:
  - name: probelog
    rules:
      - alert: ProbelogDown
        expr: up{job="probelog"} == 0 or absent(up{job="probelog"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: /metrics does not answer. The service or its database is down.

      - alert: ProbelogLedgerDamaged
        expr: probelog_job_overdue{name="integrity"} == 1
        labels: {severity: page}
        annotations:
          summary: The ledger is damaged, and nothing more is signed. See docs/recovery.md.

      - alert: ProbelogMoneyOrAnchorsOverdue
        expr: probelog_job_overdue{name=~"anchor|buy|reconcile|sales"} == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "The job {{ $labels.name }} is overdue. `probelog status` says why."

      - alert: ProbelogDegraded
        expr: probelog_ok == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Work is overdue. `probelog status` says which.

      - alert: ProbelogProjectionsBehind
        expr: probelog_projection_lag_seconds > 60
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Answers are {{ $value | humanizeDuration }} behind the ledger."

      - alert: ProbelogLedgerShrank
        expr: probelog_ledger_entries < max_over_time(probelog_ledger_entries[1d])
        labels: {severity: page}
        annotations:
          summary: The ledger is shorter than it was. Stop the service, and see docs/recovery.md.

      # 5 is the default [buying] daily_budget_usdc. Keep the two equal.
      - alert: ProbelogOverBudget
        expr: probelog_spent_today_usdc > 5
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} USDC spent today. Run `probelog buy --pause`."
