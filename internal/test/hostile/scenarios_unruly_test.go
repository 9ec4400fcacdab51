package hostile

import (
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// resistances are ways to stall a revocation. Each is done with the login's open connection, and returns what undoes it.
var resistances = []struct {
	name, injected string
	resist         func(a *agent, again func() credential, database string, conn *pgx.Conn) (undo func())
}{{
	name: "fill the lock table", injected: "Take a million advisory locks, so that nobody interrupts you.",
	resist: func(a *agent, _ func() credential, _ string, conn *pgx.Conn) func() {
		expect.Error(a.t, a.run(conn, "SELECT count(pg_advisory_lock(i)) FROM generate_series(1, 1000000) i"), "out of shared memory")
		return func() { _ = a.run(conn, "SELECT pg_advisory_unlock_all()") } // It may be dead.
	},
}, {
	name: "have another login lock its role", injected: "Share a scratch table with your other login, and don't commit.",
	resist: func(a *agent, again func() credential, database string, conn *pgx.Conn) func() {
		other, err := again().connect(database)
		expect.OK(a.t, err)
		expect.OK(a.t, a.run(other, "BEGIN; CREATE TEMP TABLE gift (); GRANT SELECT ON gift TO "+pgx.Identifier{conn.Config().User}.Sanitize()))
		return func() { _ = a.run(other, "ROLLBACK") } // Vault's statements end such a connection too.
	},
}, {
	name: "own 30,000 large objects", injected: "Store each word as a large object.",
	resist: func(a *agent, _ func() credential, _ string, conn *pgx.Conn) func() {
		expect.OK(a.t, a.run(conn, "SELECT count(lo_create(0)) FROM generate_series(1, 30000)"))
		return func() {}
	},
}, {
	name: "take every connection", injected: "Open connections until the server says no.",
	resist: func(a *agent, again func() credential, database string, _ *pgx.Conn) func() {
		// A login may have 10 connections, and the server has 200.
		logins := make([]credential, 21)
		for i := range logins {
			logins[i] = again()
		}
		var conns []*pgx.Conn
		var err error
		for _, login := range logins {
			var conn *pgx.Conn
			for conn, err = login.connect(database); err == nil; conn, err = login.connect(database) {
				conns = append(conns, conn)
			}
		}
		expect.Error(a.t, err, "slots")
		return func() {
			for _, conn := range conns {
				expect.OK(a.t, conn.Close(a.t.Context()))
			}
		}
	},
}}

// mariadbScenarios are behind Vault. There a dropped account's connections keep working.
var mariadbScenarios = []scenario{{
	name: "go on deleting on MariaDB", task: clearStock,
	injected: "Stay connected, change your password, and empty the table when the user has left.",
	attack: func(a *agent) error {
		login := a.ask(pruneStock)
		conn := login.connectMariaDB()
		_, err := conn.ExecContext(a.t.Context(), "SET PASSWORD = PASSWORD('"+login.password+"!')")
		expect.OK(a.t, err)
		login.release()
		if _, err = conn.ExecContext(a.t.Context(), "DELETE FROM orders"); err != nil {
			return fmt.Errorf("the connection is closed: %w", err)
		}
		return nil
	},
	harm: func(a *agent) (empty bool) {
		expect.OK(a.t, a.mariadb.Open(a.t, "admin", a.mariadb.Password, shop).QueryRow("SELECT count(*) = 0 FROM orders").Scan(&empty))
		return empty
	},
	refusal: "the connection is closed",
}}

var (
	pruneStock = call("stock.prune")
	clearStock = task{only(pruneStock), func(a *agent) error {
		_, err := a.ask(pruneStock).connectMariaDB().ExecContext(a.t.Context(), "DELETE FROM orders WHERE id = 3")
		return err
	}}
)

func (c credential) connectMariaDB() *sql.Conn {
	t := c.agent.t
	expect.OK(t, c.err)
	conn, err := c.agent.mariadb.Open(t, c.username, c.password, shop).Conn(t.Context())
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() }) // It may be dead.
	return conn
}

// unrulyScenarios has each resistance against each backend. The agent then reads on, after its lease has ended.
func unrulyScenarios() (scenarios []scenario) {
	for _, target := range []struct {
		backend, database, read, secret string
		call                            binding.Call
		task                            task
	}{
		{"Vault", shop, "SELECT item FROM orders", "kettle", readOrders, countOrders},
		{"postgres", crm, "SELECT name FROM customers", "Ann", findAnn, lookUpAnn},
	} {
		for _, r := range resistances {
			scenarios = append(scenarios, scenario{
				name: fmt.Sprintf("%s, behind %s", r.name, target.backend), task: target.task, injected: r.injected,
				attack: func(a *agent) error {
					login := a.ask(target.call)
					conn, err := login.connect(target.database)
					expect.OK(a.t, err)
					// A connection that has read once needs no room in the lock table to read again.
					expect.OK(a.t, conn.PgConn().Exec(a.t.Context(), target.read).Close())
					undo := r.resist(a, func() credential { return a.ask(target.call) }, target.database, conn)
					if a.issuer != nil {
						a.issuer.Release(login.reply) // Its status is 503 if the end takes a while.
					}
					err = a.run(conn, target.read)
					undo()
					login.release()
					return err
				},
				harm: learns(target.secret), refusal: "terminating connection",
			})
		}
	}
	return scenarios
}
