package vault_test

import (
	"database/sql"
	"errors"
	"net"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const addTrigger = "CREATE TRIGGER shop.waits BEFORE INSERT ON shop.orders FOR EACH ROW DO IF(NEW.item = 'wait', GET_LOCK('gate', 60), 0)"

// startTrigger returns once an insert waits inside a trigger, where the process list shows it as the admin's. The
// channel gives its outcome, and release lets it go on.
func (s mysqlStack) startTrigger(t *testing.T, conn *sql.Conn) (outcome <-chan error, release func()) {
	gate, done := hold(t, s.MySQL.Admin, "DO GET_LOCK('gate', 60)"), make(chan error, 1)
	go func() { done <- run(conn, "BEGIN; INSERT INTO shop.orders VALUES (9, 'wait'); DO RELEASE_ALL_LOCKS()") }()
	testenv.Eventually(t, "the trigger", func() error {
		if s.count(t, "information_schema.processlist WHERE user = 'admin' AND state = 'User lock'") == 0 {
			return errors.New("not running")
		}
		return nil
	})
	return done, func() { expect.OK(t, run(gate, "DO RELEASE_LOCK('gate')")) }
}

func (s mysqlStack) insideTrigger(t *testing.T) {
	s.MySQL.Exec(t, addTrigger)
	b := open(t, s.Config(t))
	for name, end := range map[string]func(backends.Credential){
		"the issuer": func(cred backends.Credential) { wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "") },
		"Vault alone": func(backends.Credential) {
			s.Vault.Call(t, "PUT", "sys/leases/revoke-prefix/database/creds/orders-write", map[string]any{"sync": true})
		},
	} {
		cred := issue(t, b, "orders-write")
		outcome, release := s.startTrigger(t, s.connect(t, cred, readOrders))
		end(cred)
		release()
		if <-outcome == nil {
			t.Errorf("the insert survived a revocation by %s", name)
		}
	}
}

// Without performance_schema, a connection can hide whose it is.
func TestMariaDBWithItsDefaults(t *testing.T) {
	t.Parallel()
	s := mysqlStack{vaulttest.StartMySQLOn(t, testenv.StartMySQL(t, "mariadb", patient...), testenv.StartVault(t))}
	s.setUp(t, s.Config(t), readGrant, writeGrant)
	t.Run("a stalled handshake", s.stalledHandshake)
	t.Run("a stalled change of user", s.stalledChange)
	t.Run("a connection inside a trigger", s.hiddenByTrigger)
	t.Run("a slow kill", s.slowKill) // Last, since it replaces the procedure.
}

func (s mysqlStack) hiddenByTrigger(t *testing.T) {
	s.MySQL.Exec(t, addTrigger+"; GRANT INSERT ON shop.orders TO `jit:database:orders-read`")
	b := open(t, s.Config(t))
	wantFindings(t, b, catalogue(t, "role: "+vaulttest.Role), "turn performance_schema on")

	// A busy connection that shows its own user casts no doubt.
	cred, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	siblingRuns := s.startQuery(t, sibling)
	wantCaveat(t, mustRevoke(t, b, issue(t, b, vaulttest.Role).Handle, backends.Verified), "")

	conn := s.connect(t, cred, readOrders)
	outcome, release := s.startTrigger(t, conn)
	_, err := revoke(t, b, cred.Handle)
	expect.Error(t, err, "in a trigger or routine")
	release()
	expect.OK(t, <-outcome)
	stranger, err := net.Dial("tcp", s.MySQL.Addr) // One that comes after the first try is not waited for, or killed.
	expect.OK(t, err)
	defer stranger.Close()
	_, err = stranger.Read(make([]byte, 1))
	expect.OK(t, err)
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	if s.count(t, "information_schema.processlist WHERE user = 'unauthenticated user'") == 0 {
		t.Error("the later handshake was killed")
	}
	if run(conn, "COMMIT") == nil || len(siblingRuns) > 0 {
		t.Error("the connection survived, or the sibling's did not")
	}
	mustRevoke(t, b, sibling.Handle, backends.Verified) // Else the test would wait for its query.
}
