// Package telemetry measures a replica: Prometheus metrics, OpenTelemetry traces
// and the request log. Every label and attribute comes from the code or the config,
// or is a lease's id, so none can hold a secret or a person's name.
package telemetry

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/secret"
)

// Options is what a replica's telemetry is made of.
type Options struct {
	Log *slog.Logger
	// Backends names the backends. Each has its series from the start, so that an alert sees a zero and not a gap.
	Backends []string
	Store    LiveCounter
	// MetricsToken, if set, is required of a scrape.
	MetricsToken secret.Value
	// TracesEndpoint is an OTLP/HTTP collector, or "" to trace nothing.
	TracesEndpoint string
	TracesRatio    float64
}

// Telemetry is one replica's instruments.
type Telemetry struct {
	log     *slog.Logger
	token   secret.Value
	metrics http.Handler
	// provider and tracer are nil while tracing is off.
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer

	events, requests, backendCalls *prometheus.CounterVec
	providerCalls                  *prometheus.CounterVec
	requestTime, backendTime       *prometheus.HistogramVec
	reloadFailures                 prometheus.Counter
	reloadOK, restartNeeded        prometheus.Gauge
}

var latencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// New registers the metrics, and starts tracing if there is an endpoint. It uses no network until there is a span to
// send.
func New(ctx context.Context, opts Options) (*Telemetry, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(&storeGauges{opts: opts})
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	latency := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: latencyBuckets}, labels)
	}
	t := &Telemetry{
		log: opts.Log, token: opts.MetricsToken,
		events:       counter("issuer_events_total", "Decisions and changes that this replica committed.", "event", "reason"),
		requests:     counter("issuer_http_requests_total", "Requests answered.", "method", "route", "code"),
		requestTime:  latency("issuer_http_request_duration_seconds", "Time to answer a request.", "route"),
		backendCalls: counter("issuer_backend_calls_total", "Mints and attempts to revoke.", "backend", "operation", "result"),
		backendTime: latency("issuer_backend_call_duration_seconds",
			"Time of a mint, or of an attempt to revoke.", "backend", "operation"),
		providerCalls: counter("issuer_account_requests_total",
			"Attempts to refresh or revoke a personal account.", "backend", "operation", "result"),
		reloadFailures: with.NewCounter(prometheus.CounterOpts{
			Name: "issuer_config_reload_failures_total", Help: "Reloads that were refused.",
		}),
		reloadOK: with.NewGauge(prometheus.GaugeOpts{
			Name: "issuer_config_last_reload_successful", Help: "0 while the files on disk are refused.",
		}),
		restartNeeded: with.NewGauge(prometheus.GaugeOpts{
			Name: "issuer_config_restart_needed", Help: "1 while a changed setting waits for a restart.",
		}),
	}
	t.reloadOK.Set(1)
	for _, name := range opts.Backends {
		t.providerCalls.WithLabelValues(name, "refresh", "error")
	}

	// With CoalesceGather, scrapes that arrive together share one collection, and a slow reader holds up no other.
	t.metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		CoalesceGather: true, DisableCompression: true, ErrorHandling: promhttp.ContinueOnError,
	})

	if opts.TracesEndpoint == "" {
		return t, nil
	}
	return t, t.startTracing(ctx, opts)
}

// ServeMetrics answers a scrape.
func (t *Telemetry) ServeMetrics(w http.ResponseWriter, r *http.Request) {
	if !t.token.IsZero() {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(t.token.Reveal()))
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "Send the token in telemetry.metrics_token_file as a Bearer token.", http.StatusUnauthorized)
			return
		}
	}
	t.metrics.ServeHTTP(w, r)
}

// Observe counts an audit record that has been committed.
func (t *Telemetry) Observe(r audit.Record) {
	var reason string
	switch r.Event {
	case audit.Denied, audit.LeaseFailed, audit.LeaseStuck, audit.LeaseEnded, audit.TurnEnded, audit.SessionEnded:
		reason = r.Reason // Other events may have free text here, which must not become a label.
	}
	t.events.WithLabelValues(string(r.Event), reason).Add(float64(max(1, r.Count)))
}

// ObserveAccount counts an attempt to refresh or revoke a personal account.
func (t *Telemetry) ObserveAccount(backend, operation, result string) {
	t.providerCalls.WithLabelValues(backend, operation, result).Inc()
}

// Reloaded notes that the files on disk are in force, but for any settings that need a restart.
func (t *Telemetry) Reloaded(restartNeeded bool) {
	t.reloadOK.Set(1)
	if restartNeeded {
		t.restartNeeded.Set(1)
	} else {
		t.restartNeeded.Set(0)
	}
}

// ReloadFailed notes that the files on disk were refused.
func (t *Telemetry) ReloadFailed() {
	t.reloadFailures.Inc()
	t.reloadOK.Set(0)
}
