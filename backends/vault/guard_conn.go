package vault

import (
	"context"
	"errors"
	"time"
)

// connection is a connection to PostgreSQL or to MySQL.
type connection interface {
	ping(ctx context.Context) error
	close(ctx context.Context)
}

// guardConn keeps one connection of the guard's login open, so that using it needs neither a free slot in the
// database nor a wait for Vault, which runs one statement at a time.
type guardConn[C connection] struct {
	login   *guardLogin
	connect connector[C]

	// lock is held while the fields below are used.
	lock      chan struct{}
	conn      C
	connected bool
}

func newGuardConn[C connection](login *guardLogin, connect connector[C]) *guardConn[C] {
	return &guardConn[C]{login: login, connect: connect, lock: make(chan struct{}, 1)}
}

// use gives fn the connection, and a new one if that turns out to be broken. Others wait meanwhile, so fn must be
// short. Its context does not end with the caller's, because a driver closes a connection to cancel a query.
func (g *guardConn[C]) use(ctx context.Context, fn func(context.Context, C) error) error {
	select {
	case g.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-g.lock }()
	detached := context.WithoutCancel(ctx)
	for {
		isNew := !g.connected
		if isNew {
			conn, err := connectAsGuard(ctx, g.login, g.connect)
			if err != nil {
				return err
			}
			g.conn, g.connected = conn, true
		}
		err := withTimeout(detached, connectTimeout, func(ctx context.Context) error { return fn(ctx, g.conn) })
		if err == nil || withTimeout(detached, connectTimeout, g.conn.ping) == nil {
			return err
		}
		g.disconnect(detached)
		if isNew {
			return errors.New("the issuer's own connection to the database broke")
		}
	}
}

// ready returns nil once the connection is seen to work.
func (g *guardConn[C]) ready(ctx context.Context) error {
	return g.use(ctx, func(ctx context.Context, conn C) error { return conn.ping(ctx) })
}

func (g *guardConn[C]) disconnect(ctx context.Context) {
	if g.connected {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		g.conn.close(ctx)
		g.connected = false
	}
}

func (g *guardConn[C]) close() {
	g.lock <- struct{}{}
	defer func() { <-g.lock }()
	g.disconnect(context.Background())
}

func withTimeout(ctx context.Context, limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return fn(ctx)
}
