// Package pgguard ends the connections of a PostgreSQL login that is trying to keep them.
//
// Any login can fill the server's lock table, take the free connection slots, or queue an exclusive lock on a system
// catalog. Each stops new connections, and pg_terminate_backend too, which reads the roles' catalogs. A lock that a
// transaction already holds needs no room and waits for nobody. So a Guard keeps a transaction open that holds share
// locks on all that terminating reads.
//
// That transaction has no snapshot and no id, so vacuum removes dead rows as ever. Two connections take turns at it,
// and one lets go only when the other has the locks.
package pgguard

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/internal/sleep"
)

// Connections is how many connections a Guard keeps.
const Connections = 2

const (
	// holdTime is how long one transaction lasts, which bounds how long VACUUM FULL of a catalog waits for us.
	holdTime = 500 * time.Millisecond
	// statementTimeout is how long a statement may take before its connection is given up.
	statementTimeout = 2 * time.Second
	connectTimeout   = 5 * time.Second

	// The server ends the transaction of an issuer that has frozen or lost its network.
	begin = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '100ms'; SET LOCAL search_path = pg_catalog;
		SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL jit = off; SET LOCAL client_min_messages = error;`
	// refresh shows a transaction the connections and roles that are newer than it. It learns of changes to roles only
	// when it takes a new lock or names a table.
	refresh = "SELECT pg_stat_clear_snapshot(); SELECT FROM pg_am WHERE false; "
	// takeNewLock fails if the lock table is full. A hand-over may not, since from PostgreSQL 18 a connection has room
	// for all of lockCatalogs beside the table. A catalog that all databases share is always locked in the table.
	takeNewLock = "SELECT FROM pg_tablespace LIMIT 0"
	// mayTerminate keeps one connection that is not ours to end from failing the statement for the rest.
	mayTerminate = "(pg_has_role(usesysid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE'))"
	// These use functions, not the views over them, which would need more locks.
	killLogin = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_get_activity(NULL) " +
		"WHERE CASE WHEN usesysid = to_regrole(quote_ident(%s)) THEN " + mayTerminate + " END"
	// killBlockers ends each connection of our logins that holds or wants a strong lock on a catalog, or more than a read
	// lock on our table. If the lock table is full, it also ends those with more than their share of it. It returns
	// their number, and whether anyone waits for an exclusive lock on a catalog.
	killBlockers = `WITH holders AS (
			SELECT pid, count(*) > current_setting('max_locks_per_transaction')::int AND %t AS greedy,
				bool_or(relation < 16384 AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
					OR mode <> 'AccessShareLock' AND relation = to_regclass(nullif(%s, ''))) AS strong,
				bool_or(relation < 16384 AND mode = 'AccessExclusiveLock' AND NOT granted) AS waiting
			FROM pg_lock_status() WHERE NOT fastpath GROUP BY pid)
		SELECT count(pg_terminate_backend(pid)), (SELECT bool_or(waiting) FROM holders)
		FROM holders JOIN pg_stat_get_activity(NULL) USING (pid)
		WHERE (greedy OR strong) AND CASE WHEN pg_get_userbyid(usesysid) ~ %s THEN ` + mayTerminate + " END"
)

// lockCatalogs locks what our statements read if the server has emptied the connection's caches. Planning a query locks
// its table's indexes too.
var lockCatalogs = "SELECT FROM " + strings.Join([]string{
	"pg_roles", "pg_auth_members", "pg_database", "pg_class", "pg_attribute", "pg_index", "pg_am", "pg_amop",
	"pg_amproc", "pg_opclass", "pg_opfamily", "pg_proc", "pg_aggregate", "pg_operator", "pg_type", "pg_cast",
	"pg_namespace", "pg_collation", "pg_statistic_ext",
}, " UNION ALL SELECT FROM ") + " LIMIT 0"

// Config says whose connections a Guard ends, and how it connects.
type Config struct {
	// Connect logs in to the primary as a role that has the privileges of the logins, or of pg_signal_backend.
	Connect func(context.Context) (*pgconn.PgConn, error)
	// Logins is a PostgreSQL regular expression for the names of the logins, and of nobody else.
	Logins string
	// Table, if it is set, is the quoted name of a table that the issuer locks. A login can lock it by its oid.
	Table string
	// RoleFor, if it is set, names the role to act as when ending a login on a major version, or none.
	RoleFor func(login string, major int) string
	Log     *slog.Logger
}

// Guard is safe for concurrent use. It is best effort: a caller must still disable the login,
// and see that its connections are gone.
type Guard struct {
	config  Config
	stop    context.CancelFunc
	running sync.WaitGroup
	// started is closed after the first try to connect.
	started chan struct{}

	mu sync.Mutex
	// holder is in the transaction that has the locks. It may be nil, or closed.
	holder *pgconn.PgConn
}

// Start does not wait for the database, and keeps trying while that is down.
func Start(ctx context.Context, config Config) *Guard {
	g := &Guard{config: config, started: make(chan struct{})}
	ctx, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	g.running.Go(func() {
		spare := g.handOver(ctx, nil)
		close(g.started)
		for sleep.For(ctx, holdTime) == nil {
			spare = g.handOver(ctx, spare)
		}
		closeConn(ctx, spare)
		closeConn(ctx, g.replaceHolder(nil))
	})
	return g
}

// Close ends the Guard's own connections.
func (g *Guard) Close() {
	g.stop()
	g.running.Wait()
}

// Started waits until the Guard has tried once to take its locks. Call it before handing out a login.
func (g *Guard) Started(ctx context.Context) {
	select {
	case <-g.started:
	case <-ctx.Done():
	}
}

// Kill tells the server to end a login's connections, and does not wait for that.
func (g *Guard) Kill(ctx context.Context, login string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !isOpen(g.holder) {
		return
	}
	sql := fmt.Sprintf(killLogin, Literal(login))
	if g.config.RoleFor != nil {
		if role := g.config.RoleFor(login, Major(g.holder)); role != "" {
			sql = fmt.Sprintf("SELECT set_config('role', %s, true); %s", Literal(role), sql)
		}
	}
	g.queryHolder(ctx, sql)
}

// Relieve ends the connections of whichever logins caused err, if that is a full lock table or a wait for a lock.
// Those logins stay valid.
func (g *Guard) Relieve(ctx context.Context, err error) {
	if code := Code(err); code == OutOfMemory || code == LockTimeout {
		g.relieve(ctx, code == OutOfMemory)
	}
}

func (g *Guard) relieve(ctx context.Context, full bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !isOpen(g.holder) {
		return
	}
	switch row := g.queryHolder(ctx, fmt.Sprintf(killBlockers, full, Literal(g.config.Table), Literal(g.config.Logins))); {
	case row == nil:
	case string(row[0]) != "0":
		g.config.Log.Warn("ended connections of logins that filled the lock table or held a lock that the issuer needs",
			"connections", string(row[0]))
	case string(row[1]) == "t":
		// The waiter is not one of our logins, so it is an admin. Let go: all who need the catalog are queued behind it.
		closeConn(ctx, g.holder)
	}
}

// queryHolder runs sql in the holder, and returns the row of its last statement, or nil. The holder keeps its locks
// either way.
func (g *Guard) queryHolder(ctx context.Context, sql string) [][]byte {
	// A cancelled statement would cost the connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
	defer cancel()
	const reset = "ROLLBACK TO locked"
	results, err := g.holder.Exec(ctx, refresh+sql+"; "+reset).ReadAll()
	if err != nil {
		g.config.Log.Debug("the connection that ends logins failed", "error", err)
		if g.holder.Exec(ctx, reset).Close() != nil {
			closeConn(ctx, g.holder)
		}
		return nil
	}
	return results[len(results)-2].Rows[0]
}

// handOver makes spare the holder if it can get the locks. It returns the connection that is spare then, or nil.
func (g *Guard) handOver(ctx context.Context, spare *pgconn.PgConn) *pgconn.PgConn {
	if !isOpen(spare) {
		g.relieve(ctx, false) // A lock that is queued behind the holder's would stall the new connection.
		connectCtx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		var err error
		if spare, err = g.config.Connect(connectCtx); err != nil {
			g.Relieve(ctx, err)
			return nil
		}
	}
	if err := exec(ctx, spare, begin+lockCatalogs+"; SAVEPOINT locked"); err != nil {
		g.Relieve(ctx, err)
	} else {
		spare = g.replaceHolder(spare)
		if isOpen(spare) {
			g.Relieve(ctx, exec(ctx, spare, takeNewLock))
		}
	}
	if isOpen(spare) && exec(ctx, spare, "ROLLBACK") != nil {
		closeConn(ctx, spare)
	}
	return spare
}

func (g *Guard) replaceHolder(next *pgconn.PgConn) (last *pgconn.PgConn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last, g.holder = g.holder, next
	return last
}

func exec(ctx context.Context, conn *pgconn.PgConn, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return conn.Exec(ctx, sql).Close()
}

func isOpen(conn *pgconn.PgConn) bool { return conn != nil && !conn.IsClosed() }

func closeConn(ctx context.Context, conn *pgconn.PgConn) {
	if conn != nil {
		_ = conn.Close(context.WithoutCancel(ctx)) // Close does not wait for the server.
	}
}

// Major returns the major version of a connection's server.
func Major(conn *pgconn.PgConn) int {
	version := conn.ParameterStatus("server_version")
	major, _ := strconv.Atoi(version[:min(2, len(version))]) // Every supported version has two digits.
	return major
}
