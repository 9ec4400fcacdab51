package backendtest

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
)

// Env returns an environment with a ledger in memory, which forgets entries as
// soon as the contract lets it.
func Env(t testing.TB, now func() time.Time) backends.Env {
	return backends.Env{
		Name: "test", URL: "https://issuer.example.com", Now: now,
		Log:    slog.New(slog.NewTextHandler(t.Output(), nil)),
		Ended:  func(context.Context, string, int) (bool, bool) { return false, false },
		Ledger: &ledger{now: now, entries: map[string]entry{}},
	}
}

type entry struct {
	value []byte
	until time.Time
}

type ledger struct {
	now     func() time.Time
	locks   sync.Map
	mu      sync.Mutex
	entries map[string]entry
}

func (l *ledger) Put(_ context.Context, key string, value []byte, until time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[key] = entry{value, until}
	return nil
}

func (l *ledger) List(_ context.Context, prefix string) (map[string][]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	values := map[string][]byte{}
	for key, e := range l.entries {
		if strings.HasPrefix(key, prefix) && !l.now().After(e.until) {
			values[key] = e.value
		}
	}
	return values, nil
}

func (l *ledger) Exclusive(ctx context.Context, name string, fn func(context.Context) error) error {
	stored, _ := l.locks.LoadOrStore(name, make(chan struct{}, 1))
	lock := stored.(chan struct{})
	select {
	case lock <- struct{}{}:
		defer func() { <-lock }()
		return fn(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
