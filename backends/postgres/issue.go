package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// liveConnections is how many connections the live logins may hold between them.
	liveConnections = "SELECT coalesce(sum(rolconnlimit), 0) FROM @.logins JOIN pg_roles ON rolname = name " +
		"WHERE rolcanlogin AND valid_until > now()"
	// lockGroups is the lock for creating or dropping a group. It waits for the mints in progress, each of which
	// writes to this table before it joins a group. An advisory lock would not do, because any login could take it
	// and block us.
	lockGroups = "LOCK TABLE @.logins IN SHARE ROW EXCLUSIVE MODE"
)

// leasePattern is the form of a lease id. The row-level security policies also recognise our logins by it.
var leasePattern = regexp.MustCompile(`^[a-z0-9]{20}$`)

func (b *backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	var grant rendered
	err := json.Unmarshal(req.Grant, &grant)
	if err != nil || len(grant.Tables) == 0 || !leasePattern.MatchString(req.Lease) {
		return backends.Credential{}, errors.New("the request has no tables, or no lease id")
	}
	if b.LeaseConnections > 0 && grant.connectionLimit() > b.LeaseConnections {
		return backends.Credential{}, refuse("the grant allows %d connections and lease_connections is %d; "+
			"lower the grant's connections", grant.connectionLimit(), b.LeaseConnections)
	}
	login, password := b.account.login(req.Lease), secret.New(rand.Text()+rand.Text())
	verifier, err := scramVerifier(password, b.SCRAMIterations)
	if err != nil {
		return backends.Credential{}, err
	}
	if b.PlainPasswords {
		verifier = password.Reveal()
	}
	b.guard.Started(ctx)
	var stored []byte
	var recordErr error
	err = b.retry(ctx, func() error {
		if err := b.mintSlots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer b.mintSlots.Release(1)
		p, err := b.inspect(ctx, grant)
		if err != nil {
			return err
		}
		if stored == nil {
			stored = handle{Login: login, Database: p.identity}.encode()
			recordErr = req.Record(ctx, stored)
			if recordErr != nil {
				// The issuer's store failed, which must be neither retried nor explained as a failure of PostgreSQL.
				return nil
			}
		}
		// The database judges expiry by its own clock, which may differ from ours.
		return b.create(ctx, login, verifier, grant, p, p.serverTime.Add(req.ExpiresAt.Sub(b.now())))
	})
	if sqlState(err) == internalError && !lostRace(err) && !b.PlainPasswords {
		return backends.Credential{}, fmt.Errorf("%w; if the service takes no hashed passwords, as with Neon, "+
			"set plain_passwords: true", b.explain(err))
	}
	if err != nil {
		return backends.Credential{}, b.explain(err)
	}
	if recordErr != nil {
		return backends.Credential{}, recordErr
	}
	if err := b.checkLeaseConnections(ctx); err != nil {
		return backends.Credential{}, err
	}
	return backends.Credential{
		Fields:     map[string]secret.Value{"username": secret.New(login), "password": password},
		Connection: map[string]string{"host": b.toolHost, "port": b.toolPort, "database": b.database, "sslmode": b.sslMode},
		Name:       login,
		Handle:     stored,
		ValidUntil: req.ExpiresAt,
	}, nil
}

// checkLeaseConnections counts after the new login is committed, so that of several mints at once the last sees them
// all, with no lock. A login that does not fit is never delivered.
func (b *backend) checkLeaseConnections(ctx context.Context) error {
	if b.LeaseConnections == 0 {
		return nil
	}
	var live int
	err := b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, b.account.qualify(liveConnections)).Scan(&live)
	})
	if err != nil {
		return b.explain(err)
	}
	if live > b.LeaseConnections {
		return fmt.Errorf("live leases have taken the %d connections of lease_connections; "+
			"release one, or wait for one to end", b.LeaseConnections)
	}
	return nil
}

// create makes, in one transaction, a login, its row in the logins table, and any groups that it is the first to
// need.
func (b *backend) create(ctx context.Context, login, verifier string, grant rendered, p *loginPlan, until time.Time) error {
	rowValues, err := json.Marshal(p.rowValues)
	if err != nil {
		return err
	}
	groups := slices.Sorted(maps.Keys(p.rights))
	missing := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return p.rights[group].Held })
	expiry := until.UTC().Format("2006-01-02T15:04:05.000000Z")

	t := begin()
	if len(missing) > 0 {
		t.as(b.account.grantor()).add("SET LOCAL lock_timeout = '100ms'") // Other mints queue behind this one.
		for _, table := range slices.Compact(p.changed) {
			for _, sql := range shareLock(table.String()) {
				t.add(sql)
			}
		}
		t.add(b.account.qualify(lockGroups))
		t.add(b.account.qualify("INSERT INTO @.groups SELECT string_to_table($1, ',') ON CONFLICT DO NOTHING"),
			strings.Join(missing, ","))
	}
	for _, group := range missing {
		if !p.rights[group].Exists {
			t.add("CREATE ROLE " + group)
		}
		t.add("GRANT " + p.rights[group].SQL + " TO " + group)
	}
	t.as(b.account.maker(login))
	t.add(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s' VALID UNTIL '%s' CONNECTION LIMIT %d",
		quote(login), verifier, expiry, grant.connectionLimit()))
	for _, setting := range grant.setClauses() {
		t.add("ALTER ROLE " + quote(login) + " SET " + setting)
	}
	t.add(b.account.qualify("INSERT INTO @.logins VALUES ($1::text, $1::text::regrole, $2, $3)"), login, expiry,
		string(rowValues))
	join := "GRANT " + strings.Join(groups, ", ") + " TO " + quote(login)
	if p.version >= 16 {
		join += " WITH SET FALSE"
	}
	if killer := b.account.killer(login, p.version); killer != "" {
		t.add("GRANT " + quote(login) + " TO " + quote(killer) + " WITH INHERIT TRUE, SET FALSE")
	}
	return b.commit(ctx, t.add(join))
}
