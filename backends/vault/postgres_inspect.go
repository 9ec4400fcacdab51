package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// exitWait is for revocation statements that signal a connection and do not wait for its end.
	exitWait = 250 * time.Millisecond
	// startupWait is how long we wait to learn whose a starting connection is.
	startupWait  = 2 * time.Second
	pollInterval = 10 * time.Millisecond

	// findStarting returns, as an array, the connections that are past their password and have no user in
	// pg_stat_activity yet. If $1 is not null, it looks only among those.
	findStarting = `SELECT ARRAY(SELECT virtualtransaction FROM pg_catalog.pg_locks
		WHERE classid = 'pg_catalog.pg_database'::regclass AND ($1::text[] IS NULL OR virtualtransaction = ANY ($1))
		AND pid NOT IN (SELECT pid FROM pg_catalog.pg_stat_activity WHERE usesysid IS NOT NULL OR datid IS NOT NULL))`
	// findLogin fills in a loginState for the login named $1, whose oid is $2. Every user can read usesysid, and
	// neither SET ROLE nor dropping the login changes it. Where the oid is unknown (0), a connection of any dropped
	// login counts.
	findLogin = `SELECT NOT pg_catalog.pg_is_in_recovery(),
		EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = $1),
		EXISTS (SELECT FROM pg_catalog.pg_roles WHERE rolname = $1 AND rolcanlogin AND coalesce(rolvaliduntil > now(), true)),
		EXISTS (SELECT FROM pg_catalog.pg_stat_activity
			WHERE usename = $1 OR usesysid = $2::oid OR $2::oid = 0 AND usesysid IS NOT NULL AND usename IS NULL)`
)

// queryFunc returns the columns of a query's one row, as queryRow does.
type queryFunc func(ctx context.Context, sql string, params ...[]byte) ([]string, error)

// inspectPostgres looks at a login that Vault has revoked. An error means that a later try may see more.
func (b *backend) inspectPostgres(ctx context.Context, h handle, attempt outcome) (loginState, error) {
	// Only an oid shows that the login was on the guard's server: one mount can have several.
	if h.OID != 0 {
		own := &inspection{login: h}
		err := b.readLoginStates(ctx, b.queryPostgresGuard, h.role(), []*inspection{own})
		b.guard.relieve(ctx, err)
		if !isNoGuard(err) {
			return own.state, err
		}
	}
	if attempt != refused {
		return loginState{}, nil
	}
	return b.inspectWithoutGuard(ctx, h)
}

// queryPostgresGuard runs a query as the guard.
func (b *backend) queryPostgresGuard(ctx context.Context, sql string, params ...[]byte) (row []string, err error) {
	err = b.guard.postgres.use(ctx, func(ctx context.Context, conn postgresConn) (err error) {
		row, err = queryRow(ctx, conn.PgConn, sql, params...)
		switch {
		case isExhausted(err):
			return explainExhausted(err)
		case pgguard.Code(err) != "":
			return noGuard("a query of role %s failed with SQLSTATE %s; the database's log has the cause",
				guardRole, pgguard.Code(err))
		}
		return err
	})
	return row, err
}

// inspection is one revocation's request for a loginState.
type inspection struct {
	login handle
	state loginState
	err   error
	done  chan struct{}
}

// inspectionQueue holds the waiting inspections of one Vault role. Whoever takes lock serves them all with one
// inspector, so a thousand revocations do not mint a thousand logins.
type inspectionQueue struct {
	lock    chan struct{}
	mu      sync.Mutex
	waiting []*inspection
}

func (q *inspectionQueue) add(i *inspection) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, i)
}

func (q *inspectionQueue) takeAll() (taken []*inspection) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken, q.waiting = q.waiting, nil
	return taken
}

// inspectWithoutGuard looks at a login through an inspector: another login of the same Vault role, minted for the
// purpose. An error means that a later try may see more.
func (b *backend) inspectWithoutGuard(ctx context.Context, h handle) (loginState, error) {
	role := h.role()
	stored, _ := b.inspections.LoadOrStore(role, &inspectionQueue{lock: make(chan struct{}, 1)})
	queue, own := stored.(*inspectionQueue), &inspection{login: h, done: make(chan struct{})}
	queue.add(own)
	select {
	case <-own.done:
	case <-ctx.Done():
		return loginState{}, ctx.Err()
	case queue.lock <- struct{}{}:
		// The previous holder of the lock may have served ours, and left none.
		if batch := queue.takeAll(); len(batch) > 0 {
			err := b.inspectAll(ctx, role, batch)
			for _, i := range batch {
				i.err = err
				close(i.done)
			}
		}
		<-queue.lock
	}
	return own.state, own.err
}

// inspectAll fills in the states. It leaves them unseen if Vault or the database refuses the inspector.
func (b *backend) inspectAll(ctx context.Context, role string, batch []*inspection) error {
	req := backends.Request{Lease: binding.NewID('w', b.now()), ExpiresAt: b.now()}
	req.Record = func(context.Context, []byte) error { return nil } // Nobody gets the password, and the login lapses.
	mintCtx, cancel := context.WithTimeout(ctx, vaultclient.SilenceLimit)
	defer cancel()
	inspector, err := b.mint(mintCtx, req, role)
	if isTransient(err) {
		return err
	}
	if err != nil {
		return ctx.Err()
	}
	defer func() { _ = b.revokeLease(ctx, inspector.LeaseID) }() // Failing that, it lapses.
	username, _ := inspector.Data["username"].(string)
	password, _ := inspector.Data["password"].(string)
	conn, err := b.connectPostgres(ctx, username, secret.New(password))
	if err != nil {
		return ctx.Err()
	}
	defer conn.Close(ctx)
	queryCtx, cancel := context.WithTimeout(ctx, vaultclient.SilenceLimit)
	defer cancel()
	query := func(ctx context.Context, sql string, params ...[]byte) ([]string, error) {
		return queryRow(ctx, conn, sql, params...)
	}
	err = b.readLoginStates(queryCtx, query, role, batch)
	if _, refused := errors.AsType[*pgconn.PgError](err); err != nil && (!refused || conn.IsClosed()) {
		broke := errors.New("the connection to the database broke while the issuer looked for the login's connections")
		return errors.Join(broke, queryCtx.Err())
	}
	return nil
}

func isTransient(err error) bool {
	status := vaultclient.Status(err)
	return vaultclient.NoReply(err) || status == http.StatusTooManyRequests || status > http.StatusInternalServerError
}

// readLoginStates reads the logins' states, once the connections that were starting have shown whose they are.
func (b *backend) readLoginStates(ctx context.Context, query queryFunc, role string, batch []*inspection) error {
	starting, err := b.awaitStartups(ctx, query, role)
	if err != nil {
		return err
	}
	began := time.Now()
	for _, i := range batch {
		for {
			row, err := query(ctx, findLogin, []byte(i.login.Username), []byte(strconv.FormatUint(uint64(i.login.OID), 10)))
			if err != nil {
				return err
			}
			state := loginState{
				seen: row[0] == "t", exists: row[1] == "t", canLogIn: row[2] == "t", connected: row[3] == "t",
				starting: starting,
			}
			if !state.connected || time.Since(began) > exitWait || sleep.For(ctx, pollInterval) != nil {
				i.state = state
				break
			}
		}
	}
	return nil
}

// awaitStartups waits for the connections that are starting now, and reports whether any is left. One that starts
// later cannot be a revoked login's.
func (b *backend) awaitStartups(ctx context.Context, query queryFunc, role string) (left bool, err error) {
	var starting []byte
	for began := time.Now(); time.Since(began) < startupWait; {
		row, err := query(ctx, findStarting, starting)
		if err != nil || row[0] == "{}" {
			return false, err
		}
		if starting == nil && b.endsStartups(ctx, role) {
			return false, nil
		}
		starting = []byte(row[0])
		if err := sleep.For(ctx, pollInterval); err != nil {
			return false, err
		}
	}
	return true, nil
}

// endsStartups reports whether a role revokes with the statement that Setup prints, which ends the login's starting
// connections. Any that we then see is someone else's, and must not put a caveat on this lease.
func (b *backend) endsStartups(ctx context.Context, role string) bool {
	ours, _ := setupFiles.ReadFile("setup/disconnect.sql") // It is embedded.
	// Only the loop is compared, because a role from an earlier release has other lines around it.
	_, work, _ := strings.Cut(string(ours), "IF login IS NULL THEN RETURN; END IF;")
	work, _, _ = strings.Cut(work, "END $disconnect$")
	reply, err := b.vault.Do(ctx, http.MethodGet, b.config.Mount+"/roles/"+role, nil)
	return err == nil && work != "" &&
		strings.Contains(fmt.Sprint(reply.Data["revocation_statements"]), strings.TrimSpace(work))
}
