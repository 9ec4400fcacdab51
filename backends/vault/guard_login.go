package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/vaultclient"
	"github.com/jitissuer/jit-issuer/secret"
)

// guardRole is the Vault role whose logins only the issuer holds. They may see and end the leases' connections.
const guardRole = "jit-guard"

// noGuardError says why there is no guard, when asking again at once would not help.
type noGuardError struct{ reason string }

func (e *noGuardError) Error() string { return e.reason }

func noGuard(format string, args ...any) error { return &noGuardError{fmt.Sprintf(format, args...)} }

func isNoGuard(err error) bool {
	_, ok := errors.AsType[*noGuardError](err)
	return ok
}

var (
	errNoGuardRole  = noGuard("Vault gives the issuer no login of role %s; apply `issuer setup vault`", guardRole)
	errGuardRefused = noGuard("the database refused a login of role %s; set database to the one that Vault makes logins in",
		guardRole)
	errGuardClosed = errors.New("the issuer is stopping")
	errNoSlot      = errors.New("the database has no free connection for the issuer")
)

// connector logs in as the guard. It returns errGuardRefused if the database refuses the login, and another
// *noGuardError for any other failure that a retry would not cure.
type connector[C any] func(ctx context.Context, username string, password secret.Value) (C, error)

// guardLogin keeps one login of guardRole alive, for all of this replica's own connections. It is never stored.
type guardLogin struct {
	b *backend

	mu      sync.Mutex
	current *vaultLogin
	renewAt time.Time
	// Until retryAt, get returns failure instead of trying again.
	failure error
	retryAt time.Time
	closed  bool
}

type vaultLogin struct {
	lease, username string
	password        secret.Value
}

// connectAsGuard mints a login if there is none, or if the database no longer takes it: Vault ends one with the
// token that read it.
func connectAsGuard[C any](ctx context.Context, g *guardLogin, connect connector[C]) (conn C, err error) {
	for {
		login, isNew, err := g.get(ctx)
		if err != nil {
			return conn, err
		}
		began := time.Now()
		conn, err = connect(ctx, login.username, login.password)
		if err != nil && ctx.Err() != nil {
			return conn, ctx.Err()
		}
		if errors.Is(err, errGuardRefused) {
			g.discard(ctx, login)
			if !isNew {
				continue
			}
		}
		// Remember a refusal or a timeout, so that a wrong or unreachable database does not slow every mint.
		if errors.Is(err, errGuardRefused) || isNoGuard(err) && time.Since(began) >= connectTimeout {
			g.mu.Lock()
			g.failure, g.retryAt = err, g.b.now().Add(cacheTTL)
			g.mu.Unlock()
		}
		return conn, err
	}
}

func (g *guardLogin) get(ctx context.Context) (login *vaultLogin, isNew bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return nil, false, errGuardClosed
	case g.b.now().Before(g.retryAt):
		return nil, false, g.failure
	case g.current != nil || ctx.Err() != nil:
		return g.current, false, ctx.Err()
	}
	// The request outlives ctx, because a login whose lease we never learn stays until it lapses.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), vaultclient.SilenceLimit)
	defer cancel()
	reply, err := g.b.vault.Do(ctx, http.MethodGet, g.b.config.credsPath(guardRole), nil)
	if vaultclient.Denied(err) || vaultclient.Status(err) == http.StatusNotFound ||
		vaultclient.Mentions(err, "unknown role") || vaultclient.Mentions(err, "not an allowed role") {
		g.failure, g.retryAt = errNoGuardRole, g.b.now().Add(cacheTTL)
		return nil, false, g.failure
	}
	if err != nil {
		return nil, false, fmt.Errorf("role %s: %w", guardRole, explainDatabase(err))
	}
	username, _ := reply.Data["username"].(string)
	password, _ := reply.Data["password"].(string)
	g.current = &vaultLogin{reply.LeaseID, username, secret.New(password)}
	g.renewAt = g.b.now().Add(seconds(reply.LeaseDuration) / 4)
	return g.current, true, nil
}

// renew extends the login once a quarter of its life has passed, and reports whether there is one.
func (g *guardLogin) renew(ctx context.Context) bool {
	g.mu.Lock()
	login, due := g.current, !g.b.now().Before(g.renewAt)
	g.mu.Unlock()
	if login == nil || !due {
		return login != nil
	}
	renewed, err := g.b.renewLease(ctx, login.lease, 0)
	if err == nil { // Otherwise the next call tries again, and a login that lapses is replaced.
		g.mu.Lock()
		defer g.mu.Unlock()
		g.renewAt = g.b.now().Add(seconds(renewed.LeaseDuration) / 4)
	}
	return true
}

func (g *guardLogin) discard(ctx context.Context, login *vaultLogin) {
	g.mu.Lock()
	if g.current == login {
		g.current = nil
	}
	g.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	_ = g.b.revokeLease(ctx, login.lease) // Failing that, nobody has the password, and the login lapses.
}

// close ends the login, and mints no other.
func (g *guardLogin) close() {
	g.mu.Lock()
	login := g.current
	g.closed = true
	g.mu.Unlock()
	if login != nil {
		g.discard(context.Background(), login)
	}
}
