package postgres

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
)

type backend struct {
	Config
	pool *pgxpool.Pool
	// mintSlots leaves some of the pool to revocations, since a login can keep mints waiting.
	mintSlots  *semaphore.Weighted
	guard      *pgguard.Guard
	log        *slog.Logger
	now        func() time.Time
	unwanted   func(ctx context.Context, leases []string) ([]string, error)
	stop       context.CancelFunc
	background sync.WaitGroup
	// wakeSweep wakes the sweep for a login that was ended and not dropped.
	wakeSweep chan struct{}
}

// Open does not wait for the database, which may be down.
func (c *Config) Open(ctx context.Context, env backends.Env) (backends.Backend, error) {
	b := &backend{Config: *c, log: env.Log, now: env.Now, unwanted: env.Unwanted, wakeSweep: make(chan struct{}, 1)}
	if err := b.Validate(); err != nil {
		return nil, err
	}
	b.mintSlots = semaphore.NewWeighted(int64(max(1, b.MaxConnections*3/4)))
	settings, err := b.poolConfig()
	if err != nil {
		return nil, err
	}
	if b.pool, err = pgxpool.NewWithConfig(ctx, settings); err != nil {
		return nil, err
	}
	ctx, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	b.guard = pgguard.Start(ctx, pgguard.Config{
		Connect: b.connectOutsidePool, Logins: b.account.logins(), Table: b.account.qualify("@.logins"),
		RoleFor: b.account.killer, Log: b.log,
	})
	b.background.Go(func() { b.keepSweeping(ctx) })
	if b.unwanted != nil {
		b.background.Go(func() { b.keepEndingUnwanted(ctx) })
	}
	return b, nil
}

func (b *backend) Close() error {
	b.stop()
	b.background.Wait()
	b.guard.Close()
	b.pool.Close()
	return nil
}
