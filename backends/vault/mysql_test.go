package vault_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const (
	readGrant  = "role: " + vaulttest.Role + ", tables: [orders]"
	writeGrant = "role: orders-write, tables: [orders], privileges: [select, insert, update, delete]"
	slowGrant  = "role: a-name-too-long-for-a-mysql-role, tables: [orders], statement_timeout: 1s"
)

func TestMySQL(t *testing.T) {
	t.Parallel()
	for _, engine := range vaulttest.MySQLEngines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			s := mysqlStack{vaulttest.StartMySQLOn(t, testenv.StartMySQL(t, engine, append(patient, "--performance-schema=ON")...), testenv.StartVault(t))}
			s.addShopSchema(t)
			s.setUp(t, s.Config(t), readGrant, writeGrant, slowGrant, ormGrant, "role: pay, group: payroll")
			t.Run("conformance", s.conformance)
			t.Run("every kind of connection ends", s.endsConnections)
			t.Run("each login has its role's rights", s.hasItsRights)
			t.Run("a connection inside a trigger", s.insideTrigger)
			t.Run("a prepared transaction", s.preparedTransaction)
			t.Run("reconnecting during revocation", s.reconnects)
			t.Run("a stalled handshake", s.stalledHandshake)
			t.Run("a stalled change of user", s.stalledChange)
			t.Run("kills stop at their deadline", s.killDeadline)
			t.Run("a lock that stops Vault", s.globalLock)
			t.Run("full connection slots", s.fullSlots)
			t.Run("statement_timeout", s.statementTimeout)
			t.Run("Vault ends a lease while the issuer is away", s.lapses)
			t.Run("a role with Vault's own statements", s.stockRole)
			t.Run("a guard that lacks a right", s.weakGuard)
			t.Run("check", s.checks)
			t.Run("check finds unsafe rights", s.checksUnsafeRights)
			t.Run("an ORM", s.orm)
			t.Run("rerun and remove", s.rerunAndRemove)
		})
	}
}

func (s mysqlStack) conformance(t *testing.T) {
	suite := subject(t, vaulttest.Role)
	suite.Open = func(t *testing.T) backends.Backend { return open(t, s.Config(t)) }
	suite.Use = func(cred backends.Credential) error { return s.try(t, cred, readOrders) }
	suite.Overreach = func(cred backends.Credential) error { return s.try(t, cred, "SELECT * FROM salaries") }
	suite.Exists = func(req backends.Request) bool { return s.accounts(t, "jit-"+req.Lease) > 0 }
	suite.Connect = func(t *testing.T, cred backends.Credential) func() error {
		conn := s.connect(t, cred, readOrders)
		return func() error { return run(conn, "DO 1") }
	}
	suite.Deliver = new(vault.Config).Deliver
	backendtest.Run(t, suite)
}

func (s mysqlStack) endsConnections(t *testing.T) {
	b := open(t, s.Config(t))
	cred, sibling := issue(t, b, "orders-write"), issue(t, b, "orders-write")
	siblingConn, running := s.connect(t, sibling, readOrders), s.startQuery(t, cred)
	changePassword := map[string]string{"mysql": "SET PASSWORD = 'mine'", "mariadb": "SET PASSWORD = PASSWORD('mine')"}[s.MySQL.Engine]
	conns := map[string]*sql.Conn{}
	for _, statements := range []string{readOrders, "BEGIN; INSERT INTO orders VALUES (4, 'spoon')", "DO GET_LOCK('mine', 0)", "SET ROLE NONE", changePassword} {
		conns[statements] = s.connect(t, cred, statements)
	}
	changed := s.MySQL.Open(t, cred.Name, "mine", "")
	expect.OK(t, changed.Ping())

	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	for state, conn := range conns {
		if run(conn, "DO 1") == nil {
			t.Errorf("a connection survived with %s", state)
		}
	}
	if <-running == nil || s.MySQL.Open(t, cred.Name, "mine", "").Ping() == nil || s.accounts(t, cred.Name) != 0 || s.count(t, "shop.orders") != 3 {
		t.Error("the query, the login or its insert survived")
	}
	expect.OK(t, run(siblingConn, readOrders))
}

func (s mysqlStack) hasItsRights(t *testing.T) {
	b := open(t, s.Config(t))
	reader, payer := issue(t, b, vaulttest.Role), issue(t, b, "pay")
	expect.OK(t, s.try(t, reader, readOrders))
	expect.OK(t, s.try(t, payer, "SELECT * FROM salaries"))
	expect.Error(t, s.try(t, payer, readOrders), "1142")
	siblingConn := s.connect(t, payer, "DO 1")
	for _, statement := range []string{
		"DELETE FROM orders", "DROP TABLE orders", "CREATE TABLE mine (id int)", "CREATE USER friend", "SET ROLE payroll", "LOCK TABLES orders READ",
		"SELECT User FROM mysql.user", "CALL vault_jit_database.end_connections('" + payer.Name + "', NULL)",
	} {
		if s.try(t, reader, statement) == nil {
			t.Errorf("a reader may %s", statement)
		}
	}
	expect.OK(t, run(siblingConn, "DO 1"))
}

func (s mysqlStack) preparedTransaction(t *testing.T) {
	b := open(t, s.Config(t))
	cred := issue(t, b, "orders-write")
	s.connect(t, cred, "XA START 'left'; INSERT INTO orders VALUES (5, 'tray'); XA END 'left'; XA PREPARE 'left'")
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "XA RECOVER")
	s.MySQL.Exec(t, "XA ROLLBACK 'left'")
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
}

func (s mysqlStack) reconnects(t *testing.T) {
	b := open(t, s.Config(t))
	for range 5 {
		cred := issue(t, b, vaulttest.Role)
		db := s.pool(t, cred)
		ctx, stop := context.WithCancel(t.Context())
		var clients sync.WaitGroup
		var conns [4]*sql.Conn
		for i := range conns {
			conns[i] = hold(t, db, readOrders)
			clients.Go(func() { // Each replaces its connection as soon as that ends.
				for ctx.Err() == nil {
					if run(conns[i], "DO 1") == nil {
						continue
					}
					if conn, err := db.Conn(t.Context()); err == nil {
						_, conns[i] = conns[i].Close(), conn
					}
				}
			})
		}
		wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
		stop()
		clients.Wait()
		for _, conn := range conns {
			if run(conn, "DO 1") == nil {
				t.Error("a connection survived")
			}
		}
	}
}

// A backup's lock stops every change to an account.
func (s mysqlStack) globalLock(t *testing.T) {
	b := open(t, s.Config(t))
	cred, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	backup := hold(t, s.MySQL.Admin, "FLUSH TABLES WITH READ LOCK")
	running, siblingConn := s.startQuery(t, cred), s.connect(t, sibling, readOrders)
	_, err := revoke(t, b, cred.Handle)
	expect.Error(t, err, "timed out on a lock")
	if <-running == nil {
		t.Error("the query ran to its end")
	}
	expect.OK(t, run(backup, "UNLOCK TABLES"))
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	expect.OK(t, run(siblingConn, readOrders))
}

func (s mysqlStack) fullSlots(t *testing.T) {
	b := open(t, s.Config(t))
	creds := []backends.Credential{issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)}
	running := []<-chan error{s.startQuery(t, creds[0]), s.startQuery(t, creds[1])}
	admin := hold(t, s.MySQL.Admin, "SET GLOBAL max_connections = 20")
	defer func() { expect.OK(t, run(admin, "SET GLOBAL max_connections = 151")) }()
	var conns []*sql.Conn
	fill := func() (err error) {
		for _, cred := range creds[2:] {
			for db := s.pool(t, cred); ; {
				var conn *sql.Conn
				if conn, err = db.Conn(t.Context()); err != nil {
					break
				}
				conns = append(conns, conn)
			}
		}
		return err
	}
	for i, outcome := range running {
		expect.Error(t, fill(), "1040")
		if i == 1 { // An issuer that restarts gets the slot that the server keeps for an admin.
			b = open(t, s.Config(t))
		}
		revokeAtLast(t, b, creds[i])
		if <-outcome == nil {
			t.Error("the query ran to its end")
		}
	}
	expect.OK(t, run(conns[0], readOrders))
	revokeAtLast(t, b, creds[2])
	revokeAtLast(t, b, creds[3])
}

func (s mysqlStack) statementTimeout(t *testing.T) {
	b := open(t, s.Config(t))
	unlimited := issue(t, b, vaulttest.Role)
	running, conn := s.startQuery(t, unlimited), s.connect(t, issue(t, b, "a-name-too-long-for-a-mysql-role"), readOrders)
	stalled, _ := s.stallInChange(t, unlimited) // It does not hold up the limit.
	expect.Error(t, run(conn, longQuery), "interrupted")
	expect.OK(t, stalled.Close())
	// As the manual says, a login can lift the limit.
	lift := map[string]string{"mysql": "SET timestamp = UNIX_TIMESTAMP() + 60", "mariadb": "SET max_statement_time = 0"}[s.MySQL.Engine]
	expect.OK(t, run(conn, lift+"; SELECT * FROM orders WHERE SLEEP(1.1)"))
	if len(running) > 0 {
		t.Errorf("a login without a timeout was stopped: %v", <-running)
	}
	mustRevoke(t, b, unlimited.Handle, backends.Verified)
}

func (s mysqlStack) lapses(t *testing.T) {
	b := open(t, s.Config(t))
	req := subject(t, vaulttest.Role).Request(t)
	req.ExpiresAt = time.Now().Add(6 * time.Second)
	cred, err := b.Issue(t.Context(), req)
	expect.OK(t, err)
	conn := s.connect(t, cred, readOrders)
	expect.OK(t, b.Close())
	if run(conn, longQuery) == nil {
		t.Error("the query ran to its end")
	}
	testenv.Eventually(t, "the drop", func() error {
		if n := s.accounts(t, cred.Name); n > 0 {
			return fmt.Errorf("%d are left", n)
		}
		return nil
	})
}
