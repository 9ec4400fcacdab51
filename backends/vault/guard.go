package vault

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// guardEvery is how often an idle guard's connection is tried, and its login's renewal considered.
	guardEvery = 10 * time.Second
	// killEvery is how often a login's connections are ended again while Vault has not answered.
	killEvery = 100 * time.Millisecond
	// firstKillWait bounds what a guard that is not connected adds to a revocation.
	firstKillWait = 500 * time.Millisecond
)

// guard is the issuer's own login in the database, with its connections. It ends a login's connections before Vault is
// asked, and looks for them afterwards. It exists only if the config has a database, and works only if Vault has
// guardRole.
type guard struct {
	login    guardLogin
	mysql    *guardConn[mysqlConn]
	postgres *guardConn[postgresConn]
	log      *slog.Logger
	// killer is started once postgres has connected. It has connections of its own, which nothing can block.
	killer      atomic.Pointer[pgguard.Guard]
	startKiller sync.Once

	stop       context.CancelFunc
	background sync.WaitGroup
}

// startGuard connects in the background, because leases from before a restart may be about to take every slot.
func (b *backend) startGuard(log *slog.Logger) {
	g := &guard{login: guardLogin{b: b}, log: log}
	g.mysql = newGuardConn(&g.login, b.connectMySQLGuard)
	g.postgres = newGuardConn(&g.login, b.connectPostgresGuard)
	b.guard = g
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	g.background.Go(func() {
		// Once Vault has said that there is no such role, only a lease makes us ask again.
		for wanted := true; ; {
			hasLogin := g.login.renew(ctx)
			if hasLogin || wanted {
				e, err := b.engineOf(ctx, guardRole)
				if err == nil {
					err = b.ensureGuard(ctx, e)
				}
				wanted = !isNoGuard(err)
			}
			if sleep.For(ctx, guardEvery) != nil {
				return
			}
		}
	})
}

// ensureGuard returns nil if the guard can end connections now.
func (b *backend) ensureGuard(ctx context.Context, e engine) error {
	g := b.guard
	switch {
	case e.isMySQL():
		return g.mysql.ready(ctx)
	case !e.isPostgres():
		return errNoGuardRole
	}
	if err := g.postgres.ready(ctx); err != nil {
		return err
	}
	g.startKiller.Do(func() {
		connect := func(ctx context.Context) (*pgconn.PgConn, error) {
			conn, err := connectAsGuard(ctx, &g.login, b.connectPostgresGuard)
			return conn.PgConn, err
		}
		g.killer.Store(pgguard.Start(ctx, pgguard.Config{Connect: connect, Logins: "^jit-", Log: g.log}))
	})
	if killer := g.killer.Load(); killer != nil {
		killer.Started(ctx)
	}
	return nil
}

// kill tells the database to end a login's connections. It is best effort: verify checks the result.
func (b *backend) kill(ctx context.Context, h handle) {
	if h.Engine.isMySQL() {
		_, _, _ = b.killMySQL(ctx, h.Username)
		return
	}
	if b.guard.killer.Load() == nil {
		_ = b.ensureGuard(ctx, h.Engine)
	}
	if killer := b.guard.killer.Load(); killer != nil {
		killer.Kill(ctx, h.Username)
	}
}

// keepKilling ends the login's connections now, and again until stop is called: the login can reconnect until Vault
// has disabled it.
func (b *backend) keepKilling(ctx context.Context, h handle) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	first := make(chan struct{})
	go func() {
		b.kill(ctx, h)
		close(first)
		for sleep.For(ctx, killEvery) == nil {
			b.kill(ctx, h)
		}
	}()
	select {
	case <-first:
	case <-time.After(firstKillWait):
	}
	return stop
}

// relieve ends the connections of the logins that caused err, if that is PostgreSQL's full lock table or a wait for
// a lock. It reports whether another try is worth making at once.
func (g *guard) relieve(ctx context.Context, err error) bool {
	killer, code := g.killer.Load(), pgguard.Code(err)
	if killer == nil {
		return false
	}
	killer.Relieve(ctx, err)
	return code == pgguard.OutOfMemory && sleep.For(ctx, pollInterval) == nil
}

func (g *guard) close() {
	g.stop()
	g.background.Wait()
	g.startKiller.Do(func() {}) // Waits for a start in progress, and prevents a later one.
	if killer := g.killer.Load(); killer != nil {
		killer.Close()
	}
	g.login.close()
	g.mysql.close()
	g.postgres.close()
}
