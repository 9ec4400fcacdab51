package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
)

const (
	trialTTL = time.Minute
	// trialLimits keep a trial out of the application's way. Deferred checks run at once, as nothing is committed.
	trialLimits = "BEGIN; SET LOCAL lock_timeout = '500ms'; SET LOCAL statement_timeout = '3s'; " +
		"SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT trial"
)

// trial is a connection of a login that a check has minted, in a transaction that is never committed.
type trial struct {
	*report
	conn  *pgx.Conn
	grant rendered
}

// withTrial mints a login, connects as a tool would, runs work, and ends the login.
func (b *backend) withTrial(ctx context.Context, r *report, grant rendered, work func(*trial) error) (err error) {
	text, err := json.Marshal(grant)
	if err != nil {
		return err
	}
	lease := binding.NewID('l', b.now())
	defer func() { err = errors.Join(err, b.revokeLogin(ctx, handle{Login: b.account.login(lease)})) }()
	cred, err := b.Issue(ctx, backends.Request{
		Lease: lease, Grant: text, ExpiresAt: b.now().Add(trialTTL),
		Record: func(context.Context, []byte) error { return nil }, // After a crash, the sweep finds it.
	})
	if err != nil {
		return err
	}
	conn := b.connectTrial(ctx, r, cred)
	if conn == nil {
		r.add(false, "its privileges were not tried, as the trial login could not connect")
		return nil
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, trialLimits); err != nil {
		return err
	}
	if err := work(&trial{r, conn, grant}); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, "ROLLBACK")
	return err
}

// connectTrial connects where tools do, or else where the issuer does. It also finds out whether those addresses
// take a wrong password. It returns nil if neither admits the login.
func (b *backend) connectTrial(ctx context.Context, r *report, cred backends.Credential) *pgx.Conn {
	addresses := slices.Compact([]string{net.JoinHostPort(b.toolHost, b.toolPort), b.address()})
	for _, at := range addresses {
		if r.triedWrongPassword {
			break
		}
		if wrong, err := b.dialAs(ctx, at, cred.Name, rand.Text()); err == nil {
			_ = wrong.Close(ctx) // What matters is that it opened.
			r.addFor("", true, at+" admits a login with the wrong password; "+
				"change trust to scram-sha-256 in pg_hba.conf, or in the pooler")
		}
	}
	r.triedWrongPassword = true
	for _, at := range addresses {
		conn, err := b.dialAs(ctx, at, cred.Name, cred.Fields["password"].Reveal())
		if err == nil {
			return conn
		}
		// This is only a warning, as agents may be admitted where this host is not.
		r.addFor("", false, "a new login could not connect to "+at+" from this host; "+
			"see that pg_hba.conf, and any pooler, admit users named "+
			b.account.login("*")+" by scram-sha-256 from where agents run")
	}
	return nil
}

// dialAs sends none of the issuer's own settings, and prepares no statement, which a pooler could lose.
func (b *backend) dialAs(ctx context.Context, address, user, password string) (*pgx.Conn, error) {
	settings := b.pool.Config().ConnConfig
	host, port, _ := net.SplitHostPort(address) // Validate has checked both.
	number, _ := strconv.ParseUint(port, 10, 16)
	settings.Host, settings.Port, settings.User, settings.Password = host, uint16(number), user, password
	if settings.TLSConfig != nil {
		settings.TLSConfig.ServerName = host
	}
	settings.RuntimeParams = map[string]string{"application_name": "jit-issuer check", "client_encoding": "UTF8"}
	settings.DefaultQueryExecMode = pgx.QueryExecModeExec
	return pgx.ConnectConfig(ctx, settings)
}

// try runs statements and undoes them. It returns how many rows the last one read or wrote.
func (t *trial) try(ctx context.Context, sql string) (rows int64, err error) {
	tag, err := t.conn.Exec(ctx, sql)
	if _, undoErr := t.conn.Exec(ctx, "ROLLBACK TO trial"); undoErr != nil {
		return 0, errors.New("the trial login lost its connection")
	}
	return tag.RowsAffected(), err
}
