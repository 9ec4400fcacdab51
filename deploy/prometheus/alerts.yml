# Scrape every replica as the job "issuer". Gauges from the store are the same on
# all replicas, so the rules take their maximum and never their sum.
groups:
  - name: issuer
    rules:
      - alert: IssuerLeaseUnrevoked
        expr: max by (job, backend) (issuer_oldest_unrevoked_lease_age_seconds{state="overdue"}) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A credential of backend {{ $labels.backend }} may still work after its end."
      - alert: IssuerDown
        expr: absent(up{job="issuer"} == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No replica answers, so nothing is revoked.
      - alert: IssuerStoreDown
        expr: issuer_store_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A replica cannot read the store.
      - alert: IssuerStoreWentBack
        expr: issuer_store_went_back == 1
        labels: {severity: page}
        annotations:
          summary: The store has lost commits, and nothing is granted until it is restored.
      - alert: IssuerClockWentBack
        expr: issuer_store_clock_went_back == 1
        labels: {severity: page}
        annotations:
          summary: The store's clock has stepped back, and nothing is granted.
      - alert: IssuerDiskFull
        expr: issuer_store_disk_full == 1
        labels: {severity: page}
        annotations:
          summary: The store's disk has room only for revocations.
      - alert: IssuerRequestsFailing
        expr: |
          sum by (job) (rate(issuer_http_requests_total{code=~"5..", route!="/readyz"}[5m]))
            / sum by (job) (rate(issuer_http_requests_total{route!~"/readyz|/healthz|/metrics"}[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: More than 5% of requests fail.
      - alert: IssuerBackendFailing
        expr: |
          sum by (job, backend) (rate(issuer_backend_calls_total{result="error"}[5m]))
            / sum by (job, backend) (rate(issuer_backend_calls_total[5m])) > 0.1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "More than 10% of calls to backend {{ $labels.backend }} fail."
      - alert: IssuerReloadRefused
        expr: issuer_config_last_reload_successful == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The files on disk are not in force.
      - alert: IssuerRestartNeeded
        expr: issuer_config_restart_needed == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: A changed setting waits for a restart.
      - alert: IssuerDisconnectionStuck
        expr: max by (job, backend) (issuer_oldest_disconnection_age_seconds) > 900
        labels: {severity: ticket}
        annotations:
          summary: "A disconnected account of backend {{ $labels.backend }} is not revoked at its provider."
