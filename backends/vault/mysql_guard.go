package vault

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// needsProcess fails without PROCESS, whereas the process list would silently leave out other users.
	needsProcess = "SELECT COUNT(*) FROM information_schema.innodb_buffer_pool_stats"
	findAccount  = "SELECT @@read_only IN ('0', 'OFF'), COUNT(User) > 0 FROM mysql.user WHERE User = ?"
)

func (b *backend) connectMySQLGuard(ctx context.Context, username string, password secret.Value) (mysqlConn, error) {
	conn, err := b.connectMySQL(ctx, username, password)
	switch outcome := mysqlOutcome(err); {
	case err == nil:
		return conn, nil
	case outcome == refused, outcome == locked:
		return conn, errGuardRefused
	case isMySQLError(err, errServerFull):
		return conn, errNoSlot
	}
	return conn, noGuard("the issuer cannot connect to %s; check database", b.mysql.Addr)
}

// queryMySQLGuard runs a query as the guard. If the guard lacks a right for it, the error is a *noGuardError.
func (b *backend) queryMySQLGuard(ctx context.Context, query string, args ...any) (rows [][]string, err error) {
	err = b.guard.mysql.use(ctx, func(ctx context.Context, conn mysqlConn) (err error) {
		rows, err = conn.rows(ctx, query, args...)
		return err
	})
	switch {
	case isMySQLError(err, errLockWait):
		return nil, errors.New("the issuer timed out on a lock in the database; look in the process list if this lasts")
	case isMySQLError(err, errNoSuchConnection):
		return nil, nil
	case isMySQLError(err):
		return nil, noGuard("logins of role %s lack a right; give them those that `issuer setup vault` prints", guardRole)
	}
	return rows, err
}

// mysqlAccountExists also reports whether the server takes writes, which a replica does not.
func (b *backend) mysqlAccountExists(ctx context.Context, username string) (exists, primary bool, err error) {
	rows, err := b.queryMySQLGuard(ctx, findAccount, username)
	if err != nil || len(rows) != 1 {
		return false, false, err
	}
	return rows[0][1] == "1", rows[0][0] == "1", nil
}

// inspectMySQL ends what is left of a login that Vault has revoked, and returns what it then saw. An error means that
// a later try may see more.
func (b *backend) inspectMySQL(ctx context.Context, h handle) (loginState, error) {
	state, err := b.readMySQLState(ctx, h.Username)
	if isNoGuard(err) {
		return loginState{}, nil
	}
	state.seen = state.seen && h.Found
	return state, err
}

func (b *backend) readMySQLState(ctx context.Context, username string) (state loginState, err error) {
	if _, err := b.queryMySQLGuard(ctx, needsProcess); err != nil {
		return state, err
	}
	if state.exists, state.seen, err = b.mysqlAccountExists(ctx, username); err != nil || !state.seen {
		return state, err
	}
	if err := b.awaitMySQLExit(ctx, username); err != nil {
		return state, err
	}
	state.prepared, err = b.hasLastingXA(ctx)
	return state, err
}

// hasLastingXA reports whether an XA transaction stays prepared. One outlives its connection and its
// account, and the server does not say whose it is. An application's is gone in a moment.
func (b *backend) hasLastingXA(ctx context.Context) (bool, error) {
	var suspects []string
	for began := time.Now(); time.Since(began) < exitWait; {
		rows, err := b.queryMySQLGuard(ctx, "XA RECOVER")
		if err != nil {
			return false, err
		}
		var left []string
		for _, row := range rows {
			if xid := strings.Join(row, " "); suspects == nil || slices.Contains(suspects, xid) {
				left = append(left, xid)
			}
		}
		if len(left) == 0 {
			return false, nil
		}
		suspects = left
		if err := sleep.For(ctx, pollInterval); err != nil {
			return false, err
		}
	}
	return true, nil
}
