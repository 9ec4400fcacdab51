package vault

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const trialTTL = 30 * time.Second

// tryRole mints a login, uses it, and ends it: first by Vault alone, and then as a lease is ended.
func (b *backend) tryRole(ctx context.Context, e engine, r *report) error {
	cred, err := b.issueTrial(ctx, r)
	if err != nil {
		return err
	}
	conn, attempt := b.connectAs(ctx, e, cred.Name, cred.Fields["password"])
	if conn != nil {
		b.tryGuard(ctx, e, cred, conn, r)
		conn.close(ctx)
		b.tryRights(ctx, e, cred, r)
		conn, attempt = b.connectAs(ctx, e, cred.Name, cred.Fields["password"])
	}
	if conn != nil {
		defer conn.close(ctx)
	}
	// The guard takes no part at first, because it is not there when Vault ends a lease for an issuer that has stopped.
	var h handle
	if err := json.Unmarshal(cred.Handle, &h); err != nil {
		return err
	}
	if err := b.revokeLease(ctx, h.Lease); err != nil {
		return err
	}
	survived := conn != nil && stillWorks(ctx, conn)
	var caveat string
	rev := backends.Revocation{Handle: cred.Handle, Caveat: func(sentence string) { caveat = sentence }}
	if _, err := b.Revoke(ctx, rev); err != nil {
		return err
	}
	switch {
	case attempt == refused || attempt == locked:
		return fmt.Errorf("the database refused a new login of role %s; "+
			"set database to the one that Vault makes logins in", r.role.name)
	case conn == nil:
		r.warn("could not tell whether role %s ends open connections, because the issuer cannot connect to %s; "+
			"check engine, database, and which hosts the server admits",
			r.role.name, b.config.Database.address(e))
	case survived:
		r.warn(leavesConnection, r.role.name)
	case caveat != "":
		r.warn("receipts of role %s will have a caveat: %s", r.role.name, caveat)
	}
	return ctx.Err()
}

func (b *backend) issueTrial(ctx context.Context, r *report) (cred backends.Credential, err error) {
	var recorded []byte
	req := backends.Request{Lease: "check" + strings.ToLower(rand.Text()[:15]), ExpiresAt: b.now().Add(trialTTL)}
	req.Call.Type = r.action
	req.Record = func(_ context.Context, handle []byte) error {
		recorded = handle
		return nil
	}
	if req.Grant, err = json.Marshal(rendered{Role: r.role.name}); err != nil {
		return cred, err
	}
	cred, err = b.Issue(ctx, req)
	if err != nil && recorded != nil {
		// Failing that, nobody has the password, and the login lapses.
		_, _ = b.Revoke(ctx, backends.Revocation{Handle: recorded})
	}
	if cred.ValidUntil.After(b.now().Add(2 * trialTTL)) {
		r.warn("logins of role %s keep Vault's default TTL if the issuer stops; "+
			"allow update on sys/leases/renew/%s/* in its policy", r.role.name, b.config.credsPath(r.role.name))
	}
	return cred, err
}

// tryGuard has the guard end conn, since a kill without the right to can look like one that worked.
func (b *backend) tryGuard(ctx context.Context, e engine, cred backends.Credential, conn connection, r *report) {
	const delays = "so a login can delay its own end and others'"
	if err := b.ensureGuard(ctx, e); err != nil {
		r.backendWarnings = append(r.backendWarnings,
			fmt.Sprintf("the issuer cannot end connections by itself, %s: %v", delays, err))
		return
	}
	if e.isMySQL() {
		threads, err := b.queryMySQLGuard(ctx, listThreads, cred.Name)
		if len(threads) == 0 && (err == nil || isNoGuard(err)) {
			r.backendWarnings = append(r.backendWarnings,
				"a connection can hide its user, as in a trigger or a stored routine, and so keep leases revoking; "+
					"turn performance_schema on, with no limit on its thread instances, and apply `issuer setup vault`")
		}
	}
	b.kill(ctx, handle{Engine: e, Username: cred.Name})
	if stillWorks(ctx, conn) {
		r.warn("role %s may not end the connections of role %s, %s; "+
			"give both the statements that `issuer setup vault` prints", guardRole, r.role.name, delays)
	}
}

func (b *backend) tryRights(ctx context.Context, e engine, cred backends.Credential, r *report) {
	try := b.tryPostgresRights
	if e.isMySQL() {
		try = b.tryMySQLRights
	}
	err := withTimeout(ctx, trialTTL/2, func(ctx context.Context) error { return try(ctx, cred, r) })
	if err != nil {
		r.warn("could not try all the rights of role %s; check again when the database is less busy (%v)", r.role.name, err)
	}
}

// stillWorks reports whether a connection still works, a moment after it was to end.
func stillWorks(ctx context.Context, conn connection) bool {
	for began := time.Now(); withTimeout(ctx, connectTimeout, conn.ping) == nil; {
		if time.Since(began) > exitWait || sleep.For(ctx, pollInterval) != nil {
			return true
		}
	}
	return false
}
