package vault_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// terminated is the SQLSTATE of a connection that an administrator ended.
const terminated = "57P01"

func TestEachPostgresVersion(t *testing.T) {
	t.Parallel()
	for major := 15; major <= 18; major++ {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			s := stack{vaulttest.StartOn(t, testenv.StartPostgresVersion(t, major), testenv.StartVault(t))}
			if got := ask[int](t, s, "SELECT current_setting('server_version_num')::int / 10000"); got != major {
				t.Fatalf("the server is version %d", got)
			}
			t.Run("conformance", func(t *testing.T) { s.conformance(t, s.Config(t), vaulttest.Role) })
			t.Run("every kind of connection ends", s.endsConnections)
			t.Run("the login only reads", s.onlyReads)
			t.Run("SET ROLE", func(t *testing.T) { s.setRole(t, major) })
			t.Run("an object in another database", s.ownsElsewhere)
			t.Run("a stalled handshake", s.stalledHandshake)
			t.Run("a connection that is still starting", s.slowStart)
			t.Run("reconnecting during revocation", s.reconnects)
			t.Run("TTL", s.fitsTTL)
			t.Run("default statements", s.defaultStatements)
		})
	}
}

func (s stack) endsConnections(t *testing.T) {
	b := open(t, s.Config(t))
	cred, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	s.Postgres.Exec(t, vaulttest.Database, fmt.Sprintf("CREATE SEQUENCE numbers; ALTER SEQUENCE numbers OWNER TO vault_jit_database; GRANT USAGE ON numbers TO %q", cred.Name))
	siblingConn, running := s.connect(t, sibling, "BEGIN; "+readOrders), s.startQuery(t, cred)
	conns := map[string]*pgx.Conn{}
	for _, sql := range []string{
		readOrders,
		"BEGIN; " + readOrders,
		"DECLARE held CURSOR WITH HOLD FOR " + readOrders,
		"CREATE TEMP TABLE copy AS " + readOrders,
		"SELECT lo_create(0)",
	} {
		conns[sql] = s.connect(t, cred, sql)
	}
	conns["a lock on its own role"] = s.connect(t, cred, "BEGIN; ALTER ROLE CURRENT_USER PASSWORD 'mine'")

	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	expect.Error(t, <-running, terminated)
	for state, conn := range conns {
		if conn.Ping(t.Context()) == nil {
			t.Errorf("a connection survived with %s", state)
		}
	}
	if s.logins(t, cred.Name) != 0 {
		t.Error("the login was not dropped")
	}
	_, err := siblingConn.Exec(t.Context(), readOrders)
	expect.OK(t, err)
}

func (s stack) onlyReads(t *testing.T) {
	cred := issue(t, open(t, s.Config(t)), vaulttest.Role)
	expect.OK(t, s.try(cred, readOrders))
	for _, sql := range []string{
		"DROP TABLE orders", "DELETE FROM orders", "CREATE TABLE mine ()", "CREATE ROLE friend",
		"ALTER ROLE CURRENT_USER VALID UNTIL 'infinity'", "SET ROLE vault_jit_database",
	} {
		expect.Error(t, s.try(cred, sql), "42501")
	}
}

func (s stack) setRole(t *testing.T, major int) {
	const become = `SET ROLE "jit:database:orders-read"`
	b := open(t, s.Config(t))
	cred := issue(t, b, vaulttest.Role)
	if major >= 16 {
		expect.Error(t, s.try(cred, become), "42501")
		return
	}
	conn := s.connect(t, cred, become+"; "+readOrders)
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	if conn.Ping(t.Context()) == nil {
		t.Error("a connection survived as its group")
	}
}

func (s stack) ownsElsewhere(t *testing.T) {
	b := open(t, s.Config(t))
	cred := issue(t, b, vaulttest.Role)
	conn, err := pgx.Connect(t.Context(), s.Postgres.URLFor(cred.Name, cred.Fields["password"].Reveal(), "postgres"))
	expect.OK(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "SELECT lo_create(0)")
	expect.OK(t, err)
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	if conn.Ping(t.Context()) == nil || ask[bool](t, s, "SELECT rolcanlogin FROM pg_roles WHERE rolname = $1", cred.Name) {
		t.Error("the connection or the login survived")
	}
}

// A client that holds back its password neither blocks the revocation nor gets in after it.
func (s stack) stalledHandshake(t *testing.T) {
	b := open(t, s.Config(t))
	cred := issue(t, b, vaulttest.Role)
	config, err := pgx.ParseConfig(s.Postgres.URLFor(cred.Name, cred.Fields["password"].Reveal(), vaulttest.Database))
	expect.OK(t, err)
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return &stallingConn{Conn: conn, stall: func() { mustRevoke(t, b, cred.Handle, backends.Verified) }}, err
	}
	_, err = pgx.ConnectConfig(t.Context(), config)
	expect.Error(t, err, "28000")
}

// stallingConn pauses before its third message, which in SCRAM is the proof.
type stallingConn struct {
	net.Conn
	writes int
	stall  func()
}

func (c *stallingConn) Write(p []byte) (int, error) {
	if c.writes++; c.writes == 3 {
		c.stall()
	}
	return c.Conn.Write(p)
}

// post_auth_delay holds a connection between its login and its entry in
// pg_stat_activity, which makes certain what is otherwise a rare race.
func (s stack) slowStart(t *testing.T) {
	b := open(t, s.Config(t))
	cred := issue(t, b, vaulttest.Role)
	start := func(url string) <-chan error {
		outcome := make(chan error, 1)
		go func() {
			conn, err := pgx.Connect(t.Context(), url)
			if err == nil {
				err = errors.Join(conn.Ping(t.Context()), conn.Close(t.Context()))
			}
			outcome <- err
		}()
		return outcome
	}
	ours := start(s.Postgres.URLFor(cred.Name, cred.Fields["password"].Reveal(), vaulttest.Database) + "&post_auth_delay=30")
	stranger := start(s.Postgres.URL(vaulttest.Database) + "&post_auth_delay=5")
	testenv.Eventually(t, "a login to be held", func() error {
		if ask[int](t, s, `SELECT count(*) FROM pg_locks WHERE classid = 'pg_database'::regclass`) < 2 && len(stranger) == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	expect.Error(t, <-ours, terminated)
	expect.OK(t, <-stranger)
}

func (s stack) reconnects(t *testing.T) {
	b := open(t, s.Config(t))
	for range 5 {
		cred := issue(t, b, vaulttest.Role)
		first := s.connect(t, cred, readOrders)
		var clients sync.WaitGroup
		conns := make(chan *pgx.Conn, 81)
		for range 4 {
			clients.Go(func() {
				for range cap(conns) / 4 {
					conn, err := s.Connect(t.Context(), cred.Name, cred.Fields["password"].Reveal())
					if err != nil && !strings.Contains(err.Error(), terminated) {
						return
					} else if err == nil {
						conns <- conn
					}
				}
			})
		}
		mustRevoke(t, b, cred.Handle, backends.Verified)
		clients.Wait()
		conns <- first
		close(conns)
		for conn := range conns {
			if conn.Ping(t.Context()) == nil {
				t.Error("a connection survived")
			}
			_ = conn.Close(t.Context())
		}
	}
}

func (s stack) fitsTTL(t *testing.T) {
	b := open(t, s.Config(t))
	for _, ttl := range []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute} {
		req := subject(t, vaulttest.Role).Request(t)
		req.ExpiresAt = time.Now().Add(ttl)
		cred, err := b.Issue(t.Context(), req)
		expect.OK(t, err)
		s.wantEnd(t, cred, req.ExpiresAt)
		if cred.ValidUntil.Before(req.ExpiresAt) || cred.Name != "jit-"+req.Lease {
			t.Errorf("login %s of lease %s ends at %v, for %v", cred.Name, req.Lease, cred.ValidUntil, req.ExpiresAt)
		}
	}
}

// wantEnd compares both the promised end and PostgreSQL's own with want, loosely
// enough for a slow machine.
func (s stack) wantEnd(t *testing.T, cred backends.Credential, want time.Time) {
	t.Helper()
	enforced := ask[time.Time](t, s, "SELECT rolvaliduntil FROM pg_roles WHERE rolname = $1", cred.Name)
	if cred.ValidUntil.Sub(want).Abs() > 20*time.Second || enforced.Sub(want).Abs() > 20*time.Second {
		t.Errorf("promised %v and PostgreSQL enforces %v; want %v", cred.ValidUntil, enforced, want)
	}
}
