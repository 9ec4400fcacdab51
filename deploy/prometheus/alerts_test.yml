rule_files: [alerts.yml]
tests:
  - name: a failure pages once, and an expected wait never
    interval: 1m
    input_series:
      - {series: 'issuer_oldest_unrevoked_lease_age_seconds{backend="db",state="overdue",instance="a"}', values: 0+60x10}
      - {series: 'issuer_oldest_unrevoked_lease_age_seconds{backend="db",state="overdue",instance="b"}', values: 0+60x10}
      - {series: 'issuer_oldest_unrevoked_lease_age_seconds{backend="aws",state="waiting",instance="a"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: IssuerLeaseUnrevoked}
      - eval_time: 4m
        alertname: IssuerLeaseUnrevoked
        exp_alerts:
          - exp_labels: {severity: page, backend: db}
            exp_annotations: {summary: A credential of backend db may still work after its end.}
  - name: one replica is enough
    interval: 1m
    input_series:
      - {series: 'up{job="issuer",instance="a"}', values: 0+0x10}
      - {series: 'up{job="issuer",instance="b"}', values: 1 1 1 1 0+0x6}
    alert_rule_test:
      - {eval_time: 3m, alertname: IssuerDown}
      - eval_time: 6m
        alertname: IssuerDown
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "No replica answers, so nothing is revoked."}
  - name: the store
    interval: 1m
    input_series:
      - {series: 'issuer_store_up', values: 1 1 1 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: IssuerStoreDown}
      - eval_time: 5m
        alertname: IssuerStoreDown
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: A replica cannot read the store.}
  - name: a fault of the store pages at once
    interval: 1m
    input_series:
      - {series: 'issuer_store_went_back', values: 0 0 1}
      - {series: 'issuer_store_clock_went_back', values: 0 0 1}
      - {series: 'issuer_store_disk_full', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: IssuerStoreWentBack}
      - eval_time: 2m
        alertname: IssuerStoreWentBack
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "The store has lost commits, and nothing is granted until it is restored."}
      - {eval_time: 1m, alertname: IssuerClockWentBack}
      - eval_time: 2m
        alertname: IssuerClockWentBack
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "The store's clock has stepped back, and nothing is granted."}
      - {eval_time: 1m, alertname: IssuerDiskFull}
      - eval_time: 2m
        alertname: IssuerDiskFull
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: The store's disk has room only for revocations.}
  - name: refusals and probes are not failures
    interval: 1m
    input_series:
      - {series: 'issuer_http_requests_total{route="/oauth/token",code="400"}', values: 0+100x30}
      - {series: 'issuer_http_requests_total{route="/readyz",code="503"}', values: 0+100x30}
      - {series: 'issuer_http_requests_total{route="/oauth/token",code="503"}', values: 0+0x15 20+20x14}
    alert_rule_test:
      - {eval_time: 14m, alertname: IssuerRequestsFailing}
      - eval_time: 28m
        alertname: IssuerRequestsFailing
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: More than 5% of requests fail.}
  - name: waits are not failures
    interval: 1m
    input_series:
      - {series: 'issuer_backend_calls_total{backend="db",result="wait"}', values: 0+100x30}
      - {series: 'issuer_backend_calls_total{backend="db",result="error"}', values: 0+0x15 50+50x14}
    alert_rule_test:
      - {eval_time: 14m, alertname: IssuerBackendFailing}
      - eval_time: 28m
        alertname: IssuerBackendFailing
        exp_alerts:
          - exp_labels: {severity: ticket, backend: db}
            exp_annotations: {summary: More than 10% of calls to backend db fail.}
  - name: a refused reload
    interval: 1m
    input_series:
      - {series: 'issuer_config_last_reload_successful', values: 1 0+0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: IssuerReloadRefused}
      - eval_time: 7m
        alertname: IssuerReloadRefused
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: The files on disk are not in force.}
  - name: a forgotten restart
    interval: 1m
    input_series:
      - {series: 'issuer_config_restart_needed', values: 1+0x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: IssuerRestartNeeded}
      - eval_time: 65m
        alertname: IssuerRestartNeeded
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: A changed setting waits for a restart.}
  - name: a provider that takes no revocation
    interval: 1m
    input_series:
      - {series: 'issuer_oldest_disconnection_age_seconds{backend="calendar",instance="a"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: IssuerDisconnectionStuck}
      - eval_time: 17m
        alertname: IssuerDisconnectionStuck
        exp_alerts:
          - exp_labels: {severity: ticket, backend: calendar}
            exp_annotations: {summary: A disconnected account of backend calendar is not revoked at its provider.}
