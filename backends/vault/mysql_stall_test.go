package vault_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// patient are the options of a server that does not itself end a stalled client during a test.
var patient = []string{"--connect-timeout=600", "--net-read-timeout=600"}

// dialing returns a pool of the login's connections, each passed through wrap.
func (s mysqlStack) dialing(t *testing.T, cred backends.Credential, wrap func(net.Conn) net.Conn) *sql.DB {
	config := mysql.NewConfig()
	config.User, config.Passwd, config.Net, config.Addr, config.Logger = cred.Name, cred.Fields["password"].Reveal(), "tcp", s.MySQL.Addr, &mysql.NopLogger{}
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return wrap(conn), err
	}
	connector, err := mysql.NewConnector(config)
	expect.OK(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// stallInChange logs in, asks to become another user, and leaves the server's request for a password unanswered.
func (s mysqlStack) stallInChange(t *testing.T, cred backends.Credential) (raw net.Conn, id string) {
	conn := hold(t, s.dialing(t, cred, func(conn net.Conn) net.Conn { raw = conn; return conn }), "DO 1")
	expect.OK(t, conn.QueryRowContext(t.Context(), "SELECT CONNECTION_ID()").Scan(&id))
	const request = "\x11nobody\x00\x00\x00\x2d\x00mysql_clear_password\x00\x00"
	_, err := raw.Write(append([]byte{byte(len(request)), 0, 0, 0}, request...))
	expect.OK(t, err)
	reply := make([]byte, 5)
	if _, err := io.ReadFull(raw, reply); err != nil || reply[4] != 0xfe {
		t.Fatalf("the server did not ask for a password: %q, %v", reply, err)
	}
	return raw, id
}

// wantClosed requires that the server hangs up.
func wantClosed(t *testing.T, raw net.Conn) {
	t.Helper()
	expect.OK(t, raw.SetReadDeadline(time.Now().Add(20*time.Second)))
	if _, err := io.Copy(io.Discard, raw); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection survived")
	}
}

func (s mysqlStack) stalledChange(t *testing.T) {
	s.addStockRole(t)
	b := open(t, s.configWith(t, mayReadAll+mayRevoke))
	siblingConn := s.connect(t, issue(t, b, vaulttest.Role), readOrders)
	for name, c := range map[string]struct {
		role string
		end  func(*testing.T, backends.Credential)
	}{
		"the guard alone": {"stock", func(t *testing.T, cred backends.Credential) {
			wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
		}},
		"Vault alone": {"orders-write", func(t *testing.T, _ backends.Credential) {
			s.Vault.Call(t, "PUT", "sys/leases/revoke-prefix/database/creds/orders-write", map[string]any{"sync": true})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			cred := issue(t, b, c.role)
			conn := s.connect(t, cred, readOrders)
			own, _ := s.stallInChange(t, cred)
			// Another's could come out as this login, and must not hold up the revocation.
			anothers, _ := s.stallInChange(t, issue(t, b, vaulttest.Role))
			marked, id := s.stallInChange(t, cred)
			s.MySQL.Exec(t, "KILL QUERY "+id)
			c.end(t, cred)
			for _, raw := range []net.Conn{own, anothers, marked} {
				wantClosed(t, raw)
			}
			if run(conn, "DO 1") == nil {
				t.Error("the idle connection survived")
			}
			expect.OK(t, run(siblingConn, readOrders))
		})
	}
}

// MySQL would let in a client that holds back the end of its handshake, though the account is gone.
func (s mysqlStack) stalledHandshake(t *testing.T) {
	b := open(t, s.Config(t))
	cred, siblingConn := issue(t, b, vaulttest.Role), s.connect(t, issue(t, b, vaulttest.Role), readOrders)
	stranger, err := net.Dial("tcp", s.MySQL.Addr)
	expect.OK(t, err)
	defer stranger.Close()
	_, err = stranger.Read(make([]byte, 1))
	expect.OK(t, err)
	// MySQL has the account from the first message, and the password in the third. MariaDB has both in the first.
	writesSkipped := map[string]int{"mysql": 0, "mariadb": 2}[s.MySQL.Engine]
	db := s.dialing(t, cred, func(conn net.Conn) net.Conn {
		return &stallingConn{Conn: conn, writes: writesSkipped, stall: func() {
			wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
			wantClosed(t, conn)
		}}
	})
	if db.Ping() == nil {
		t.Error("the late connection survived")
	}
	wantClosed(t, stranger)
	expect.OK(t, run(siblingConn, readOrders))
}

func (s mysqlStack) killDeadline(t *testing.T) {
	cred := issue(t, open(t, s.Config(t)), vaulttest.Role)
	conns := []*sql.Conn{s.connect(t, cred, readOrders), s.connect(t, cred, readOrders), s.connect(t, cred, readOrders)}
	s.MySQL.Exec(t, "CALL vault_jit_database.end_connections('"+cred.Name+"', 0)")
	if run(conns[0], readOrders) == nil {
		t.Error("the oldest connection survived")
	}
	expect.OK(t, errors.Join(run(conns[1], readOrders), run(conns[2], readOrders)))
	s.MySQL.Exec(t, "CALL vault_jit_database.end_connections('"+cred.Name+"', 60)")
	if run(conns[1], readOrders) == nil || run(conns[2], readOrders) == nil {
		t.Error("a newer connection survived")
	}
}

// MariaDB can take 2 s over a KILL, but only by chance, so a procedure that takes longer stands in for one.
func (s mysqlStack) slowKill(t *testing.T) {
	b := open(t, s.Config(t))
	cred, sibling := issue(t, b, "orders-write"), issue(t, b, vaulttest.Role)
	s.MySQL.Exec(t, `CREATE TABLE shop.calls (seconds int, unlocked bool);
		CREATE OR REPLACE PROCEDURE vault_jit_database.end_connections(login varbinary(128), seconds int) BEGIN
			SET @slept = SLEEP(3);
			INSERT INTO shop.calls SELECT seconds, COUNT(*) FROM mysql.global_priv WHERE User = login AND Priv NOT LIKE '%"account_locked":true%';
		END`)
	s.Vault.Call(t, "PUT", "sys/leases/revoke-prefix/database/creds/orders-write", map[string]any{"sync": true})
	if s.try(t, cred, readOrders) == nil || s.accounts(t, cred.Name) != 0 {
		t.Error("the login survived")
	}
	if s.count(t, "shop.calls WHERE unlocked AND seconds = 1") != 1 || s.count(t, "shop.calls WHERE NOT unlocked AND seconds IS NULL") != 2 {
		t.Error("only the kills before the lock must have a deadline")
	}
	expect.OK(t, s.try(t, sibling, readOrders))
}
