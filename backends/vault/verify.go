package vault

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// A survivor is a login that still worked after Vault accepted its revocation. survivorPrefix starts its key in
	// the ledger.
	survivorPrefix    = "survived "
	survivorRetention = 10 * 365 * 24 * time.Hour
	// survivorRetry is the time between checks of a survivor, each of which mints a login.
	survivorRetry = time.Minute
)

// The caveats of a revocation. Each holds the login's name, except the first two.
const (
	caveatNoDatabase = "Connections that the login had open may still work: " +
		"the issuer can look for them only in PostgreSQL, MySQL and MariaDB, with database set on the backend."
	caveatOtherEngine = "Connections that the login had open may still work: the issuer cannot look for them in this engine."
	caveatNoGuard     = "Connections of login %s may still work: the issuer could not look for them, " +
		"so check that it has role " + guardRole + " and can log in to the primary that database names."
	caveatPrepared = "A prepared XA transaction, perhaps of login %s, holds its locks and can still be committed: " +
		"find it with XA RECOVER, and roll it back."
	caveatUnreachable = "Connections of login %s may still work: the issuer could not look for them, " +
		"so check that it can log in to the primary that database names."
	caveatConnected = "A connection of login %s outlived its revocation and may still work: " +
		"end it, and give the role the revocation statements that `issuer setup vault` prints."
	caveatOrphan = "A connection of a dropped login, perhaps %s, is open and may still work: " +
		"end those that have no usename in pg_stat_activity."
	caveatStarting = "A connection that may be of login %s was still starting after the revocation: " +
		"look for it in pg_stat_activity."
	caveatEnabled = "Login %s can still log in under another password: " +
		"drop it, and give the role the revocation statements that `issuer setup vault` prints."
)

// verify tries the revoked login, because Vault also reports success for a lease that it does not know, and then
// looks for its connections. The caveat is empty only if it saw that there are none.
//
// A login that still works is recorded as a survivor. From then on neither Vault's success nor a refused connection
// is proof, since the password may merely have expired: the login must be seen to be dropped.
func (b *backend) verify(ctx context.Context, h handle) (how backends.How, caveat string, err error) {
	key := survivorPrefix + h.Username + " "
	survivor := fmt.Sprintf("login %s still works after Vault took its revocation; "+
		"end its connections and drop it by hand, and correct the role's revocation_statements", h.Username)
	conn, attempt := b.connectAs(ctx, h.Engine, h.Username, secret.New(h.Password))
	if conn != nil {
		conn.close(ctx)
	}
	if attempt == works {
		_ = b.ledger.Put(ctx, key, nil, b.now().Add(survivorRetention)) // The next attempt tries again.
		return "", "", errors.New(survivor)
	}
	if ctx.Err() != nil {
		return "", "", ctx.Err()
	}
	survived, err := b.ledger.List(ctx, key)
	if err != nil {
		return "", "", errors.New("the issuer cannot read its store")
	}
	var state loginState
	if h.Engine.isMySQL() {
		state, err = b.inspectMySQL(ctx, h)
		state.canLogIn = state.exists && attempt != locked
	} else {
		state, err = b.inspectPostgres(ctx, h, attempt)
	}
	if err != nil {
		return "", "", err
	}
	if len(survived) > 0 && (!state.seen || state.exists) {
		return "", "", &backends.RetryError{At: b.now().Add(survivorRetry), Reason: survivor}
	}
	if attempt == inconclusive {
		return backends.Accepted, state.caveat(h), nil
	}
	return backends.Verified, state.caveat(h), nil
}

// outcome is what a connection attempt shows of a login.
type outcome int

const (
	// inconclusive means that the attempt failed before the server judged the login.
	inconclusive outcome = iota
	works
	refused
	// locked means refused whatever the password.
	locked
)

// connectAs logs in. The connection is nil if that failed.
func (b *backend) connectAs(ctx context.Context, e engine, username string, password secret.Value) (connection, outcome) {
	if e.isMySQL() {
		conn, err := b.connectMySQL(ctx, username, password)
		if err != nil {
			return nil, mysqlOutcome(err)
		}
		return conn, works
	}
	conn, err := b.connectPostgres(ctx, username, password)
	if err != nil {
		return nil, postgresOutcome(err)
	}
	return postgresConn{conn}, works
}

// loginState is what the database shows of a revoked login.
type loginState struct {
	// seen is false if we could not look at the primary. The other fields then mean nothing.
	seen                        bool
	exists, canLogIn, connected bool
	// starting says that someone's connection, which may be this login's, would not finish starting.
	starting bool
	// prepared says that someone's XA transaction, which may be this login's, stays prepared.
	prepared bool
}

func (s loginState) caveat(h handle) string {
	switch {
	case !s.seen && h.Engine.isMySQL():
		return fmt.Sprintf(caveatNoGuard, h.Username)
	case !s.seen:
		return fmt.Sprintf(caveatUnreachable, h.Username)
	case s.connected && h.OID == 0 && !s.exists:
		return fmt.Sprintf(caveatOrphan, h.Username)
	case s.connected:
		return fmt.Sprintf(caveatConnected, h.Username)
	case s.canLogIn:
		return fmt.Sprintf(caveatEnabled, h.Username)
	case s.starting:
		return fmt.Sprintf(caveatStarting, h.Username)
	case s.prepared:
		return fmt.Sprintf(caveatPrepared, h.Username)
	}
	return ""
}
