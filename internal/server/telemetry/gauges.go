package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// countTimeout is inside Prometheus's default of 10 s for a scrape.
	countTimeout = 8 * time.Second
	// The counts are reused for countReuseFactor times as long as they took, within the bounds below, so that no rate of
	// scrapes can keep the store busy.
	countReuseFactor             = 20
	minCountReuse, maxCountReuse = time.Second, 30 * time.Second
)

// LiveCounter is the part of the store that counts the live sessions, and each backend's leases.
type LiveCounter interface {
	CountLive(ctx context.Context, now time.Time) (store.LiveCounts, error)
	Now() time.Time
	Fault() error
}

var (
	storeUp = prometheus.NewDesc("issuer_store_up",
		"1 if the store answered; at 0 the gauges that come from it are absent.", nil, nil)
	liveSessions = prometheus.NewDesc("issuer_live_sessions", "Sessions in the store that have not ended.", nil, nil)
	liveLeases   = prometheus.NewDesc("issuer_live_leases", "Leases in the store that have not ended.", []string{"backend"}, nil)
	unrevoked    = prometheus.NewDesc("issuer_unrevoked_leases",
		"Leases that should end and have not: overdue, or waiting for a time that the backend named.", []string{"backend", "state"}, nil)
	oldestUnrevoked = prometheus.NewDesc("issuer_oldest_unrevoked_lease_age_seconds",
		"How long the oldest unrevoked lease has been so; 0 if there is none.", []string{"backend", "state"}, nil)
	oldestDisconnection = prometheus.NewDesc("issuer_oldest_disconnection_age_seconds",
		"How long the oldest unfinished disconnection of a personal account has lasted; 0 if there is none.", []string{"backend"}, nil)

	// storeFaults has the gauge of each fault, which is this replica's own.
	storeFaults = map[error]*prometheus.Desc{
		store.ErrWentBack: prometheus.NewDesc("issuer_store_went_back",
			"1 while the store has lost commits, and awaits a restore.", nil, nil),
		store.ErrClockWentBack: prometheus.NewDesc("issuer_store_clock_went_back",
			"1 while the store's clock has stepped back under live leases.", nil, nil),
		store.ErrFull: prometheus.NewDesc("issuer_store_disk_full",
			"1 while a SQLite store's disk has room only for revocations.", nil, nil),
	}
)

// storeGauges is a Prometheus collector for the gauges that come from the store. They cover all replicas, whichever is
// scraped.
type storeGauges struct {
	opts Options

	mu         sync.Mutex
	staleAfter time.Time
	last       []prometheus.Metric
}

func (c *storeGauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{storeUp, liveSessions, liveLeases, unrevoked, oldestUnrevoked, oldestDisconnection} {
		out <- desc
	}
	for _, desc := range storeFaults {
		out <- desc
	}
}

func (c *storeGauges) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if began := time.Now(); !began.Before(c.staleAfter) {
		c.last = c.readGauges()
		c.staleAfter = time.Now().Add(min(max(countReuseFactor*time.Since(began), minCountReuse), maxCountReuse))
	}
	for _, m := range c.last {
		out <- m
	}
	for fault, desc := range storeFaults {
		var present float64
		if errors.Is(c.opts.Store.Fault(), fault) {
			present = 1
		}
		out <- gauge(desc, present)
	}
}

func (c *storeGauges) readGauges() []prometheus.Metric {
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	now := c.opts.Store.Now()
	found, err := c.opts.Store.CountLive(ctx, now)
	if err != nil {
		c.opts.Log.Error("cannot count the leases for the metrics", "error", err)
		return []prometheus.Metric{gauge(storeUp, 0)}
	}
	for _, name := range c.opts.Backends {
		if _, listed := found.Backends[name]; !listed {
			found.Backends[name] = store.LeaseCounts{}
		}
	}
	metrics := []prometheus.Metric{gauge(storeUp, 1), gauge(liveSessions, float64(found.Sessions))}
	for name, b := range found.Backends {
		metrics = append(metrics, gauge(liveLeases, float64(b.Live), name))
		for state, backlog := range map[string]store.Backlog{"overdue": b.Overdue, "waiting": b.Waiting} {
			var age time.Duration
			if backlog.Leases > 0 {
				age = max(now.Sub(backlog.Since), 0)
			}
			metrics = append(metrics, gauge(unrevoked, float64(backlog.Leases), name, state))
			metrics = append(metrics, gauge(oldestUnrevoked, age.Seconds(), name, state))
		}
	}
	for name, since := range found.Disconnecting {
		metrics = append(metrics, gauge(oldestDisconnection, max(now.Sub(since), 0).Seconds(), name))
	}
	for _, name := range c.opts.Backends {
		if _, some := found.Disconnecting[name]; !some {
			metrics = append(metrics, gauge(oldestDisconnection, 0, name))
		}
	}
	return metrics
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}
