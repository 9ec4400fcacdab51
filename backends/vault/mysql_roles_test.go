package vault_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const (
	mayReadAll = `path "database/creds/*" { capabilities = ["read"] }` + "\n"
	ormGrant   = "role: orm, tables: [Customer, OrderLine, BigLines, audit-log.Event], privileges: [select, insert, update, delete]"
)

func (s mysqlStack) addShopSchema(t *testing.T) {
	s.MySQL.Exec(t, strings.ReplaceAll(`CREATE ROLE payroll; GRANT SELECT ON shop.salaries TO payroll;
		CREATE TABLE shop.Customer (Id int AUTO_INCREMENT PRIMARY KEY, FullName varchar(80) NOT NULL);
		CREATE TABLE shop.OrderLine (Id int AUTO_INCREMENT PRIMARY KEY, CustomerId int NOT NULL, Amount int,
			FOREIGN KEY (CustomerId) REFERENCES shop.Customer (Id));
		CREATE VIEW shop.BigLines AS SELECT Id, Amount FROM shop.OrderLine WHERE Amount > 10;
		CREATE DATABASE "audit-log";
		CREATE TABLE "audit-log".Event (Id int AUTO_INCREMENT PRIMARY KEY, What text) PARTITION BY HASH (Id) PARTITIONS 2`, `"`, "`"))
}

func (s mysqlStack) orm(t *testing.T) {
	python := filepath.Join(testenv.CondaNamed(t, "sqlalchemy", "python=3.13", "sqlalchemy=2.1.4", "pymysql=1.2.0", "cryptography"), "python")
	b := open(t, s.Config(t))
	cred := issue(t, b, "orm")
	use := func() (string, error) {
		cmd := exec.Command(python, "-I", "testdata/orm.py") //nolint:gosec // The test's own.
		delivery := new(vault.Config).Deliver(cred)
		cmd.Env = []string{"MYSQL_PWD=" + delivery.Secrets["MYSQL_PWD"].Reveal()}
		for name, value := range delivery.Settings {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := use(); err != nil || out != "Ada [30] ['ordered'] 1452 1142\n" {
		t.Errorf("%v\n%s", err, out)
	}
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	if out, err := use(); err == nil || !strings.Contains(out, "OperationalError") {
		t.Errorf("after the revocation: %v\n%s", err, out)
	}
}

func (s mysqlStack) stockRole(t *testing.T) {
	s.addStockRole(t)
	stock := catalogue(t, "role: stock")

	t.Run("without the guard, the receipt says that a connection may live", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke))
		cred := issue(t, b, "stock")
		conn := s.connect(t, cred, readOrders)
		wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "has role jit-guard")
		expect.OK(t, run(conn, "DO 1"))
		wantFindings(t, b, stock, "leaves connections open", "no login of role jit-guard")
	})

	t.Run("the guard ends it", func(t *testing.T) {
		b := open(t, s.configWith(t, mayReadAll+mayRevoke))
		cred := issue(t, b, "stock")
		conn := s.connect(t, cred, readOrders)
		wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
		if run(conn, "DO 1") == nil {
			t.Error("the connection survived")
		}
		wantFindings(t, b, stock, "leaves connections open")
	})

	t.Run("the engine is learned", func(t *testing.T) {
		const mayLookFurther = `path "database/config/*" { capabilities = ["read"] }`
		for policy, want := range map[string]string{"": "PGPASSWORD", mayLook: "MYSQL_PWD", mayLook + mayLookFurther: "MYSQL_PWD"} {
			config := s.configWith(t, mayRead+mayRevoke+policy)
			config.Engine, config.Database = "", nil
			b := open(t, config)
			cred := issue(t, b, "stock")
			if secrets := new(vault.Config).Deliver(cred).Secrets; len(secrets) != 1 || secrets[want].IsZero() {
				t.Errorf("with %q the secrets are %v, want %s", policy, secrets, want)
			}
			wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Accepted), "with database set")
		}
		config := s.Config(t)
		config.Engine = ""
		b := open(t, config)
		wantCaveat(t, mustRevoke(t, b, issue(t, b, vaulttest.Role).Handle, backends.Verified), "")
	})

	t.Run("a login that Vault leaves is not reported dead", func(t *testing.T) {
		b := open(t, s.configWith(t, mayReadAll+mayRevoke))
		same, changed, locked := issue(t, b, "stock"), issue(t, b, "stock"), issue(t, b, "stock")
		s.MySQL.Exec(t, "ALTER USER '"+changed.Name+"' IDENTIFIED BY 'mine'; ALTER USER '"+locked.Name+"' ACCOUNT LOCK")
		s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{"revocation_statements": "DO 1"})
		_, err := revoke(t, b, same.Handle)
		expect.Error(t, err, "still works")
		wantCaveat(t, mustRevoke(t, b, changed.Handle, backends.Verified), "can still log in")
		wantCaveat(t, mustRevoke(t, b, locked.Handle, backends.Verified), "")
	})
}

// weakGuard takes each right from the guard's role, while the lease's role leaves connections open.
func (s mysqlStack) weakGuard(t *testing.T) {
	s.addStockRole(t)
	const path = "database/roles/jit-guard"
	whole := s.Vault.Call(t, "GET", path, nil)["data"].(map[string]any)["creation_statements"].([]any)[0].(string)
	defer s.Vault.Call(t, "PUT", path, map[string]any{"creation_statements": whole})
	for name, lacking := range map[string]string{
		"to see":  strings.NewReplacer("PROCESS, ", "", "SELECT ON performance_schema.threads", "SELECT (User) ON mysql.user").Replace(whole),
		"to kill": strings.NewReplacer(", CONNECTION ADMIN", "", ", CONNECTION_ADMIN", "").Replace(whole),
	} {
		t.Run(name, func(t *testing.T) {
			s.Vault.Call(t, "PUT", path, map[string]any{"creation_statements": lacking})
			b := open(t, s.configWith(t, mayReadAll+mayRevoke))
			cred := issue(t, b, "stock")
			conn := s.connect(t, cred, readOrders)
			wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "has role jit-guard")
			expect.OK(t, run(conn, "DO 1"))
			want := []string{"jit-guard may not end", "leaves connections open"}
			if name == "to see" {
				want = append(want, "can hide its user")
			}
			wantFindings(t, b, catalogue(t, "role: stock"), want...)
		})
	}
}

func (s mysqlStack) checks(t *testing.T) {
	b, before := open(t, s.Config(t)), s.accounts(t, "jit-check%")
	wantFindings(t, b, catalogue(t, readGrant, writeGrant, slowGrant, ormGrant, "role: pay, group: payroll"))
	wantFindings(t, b, catalogue(t, readGrant+", privileges: [select, insert, update, delete]"),
		"FATAL cannot use delete", "FATAL cannot use insert", "FATAL cannot use update")
	wantFindings(t, b, catalogue(t, "role: orders-read, tables: [orders, salaries]"), "FATAL cannot use select on salaries")
	wantFindings(t, b, catalogue(t, "role: orders-write, tables: [orders]"), "delete on orders, insert on orders, update on orders")
	wantFindings(t, b, catalogue(t, "role: orm, tables: [Customer], privileges: [select, insert, update, delete]"), "delete on audit-log.Event")
	wantFindings(t, b, catalogue(t, readGrant+", statement_timeout: 1s"), "statement_timeout of 1s")
	config := s.Config(t)
	config.Database.Name = "audit-log"
	wantFindings(t, open(t, config), catalogue(t, "role: orders-read"), "FATAL tools start in database audit-log")
	config.Database = nil
	wantFindings(t, open(t, config), catalogue(t, readGrant))
	if s.accounts(t, "jit-check%") != before || s.count(t, "shop.orders") != 3 {
		t.Error("the checks left a login, or changed a table")
	}
}

func (s mysqlStack) checksUnsafeRights(t *testing.T) {
	b := open(t, s.Config(t))
	const unsafe, reader = "outlive a lease ", " `jit:database:orders-read`"
	s.MySQL.Exec(t, "CREATE ROLE extra")
	for _, c := range []struct{ right, to, option, grant, want string }{
		{"CREATE USER, FILE ON *.*", " payroll", "", "role: pay, group: payroll", unsafe + "(create user on *.*, file on *.*)"},
		{"EVENT, CREATE ROUTINE ON `audit-log`.*", reader, "", "role: orders-read", unsafe + "(create routine on audit-log.*, event on audit-log.*)"},
		{"UPDATE (User, Host) ON mysql.db", reader, "", "role: orders-read", unsafe + "(update on mysql.db)"},
		{"extra", reader, " WITH ADMIN OPTION", readGrant, unsafe + "(admin option on extra"},
		{"DROP ON shop.orders", reader, "", readGrant, "does not list (drop on orders)"},
		{"SELECT ON `audit-log`.*", reader, "", readGrant, "does not list (select on audit-log.*, some on audit-log.Event)"},
		{"TRIGGER ON shop.orders", reader, " WITH GRANT OPTION", readGrant, unsafe + "(grant option on shop.orders, trigger on shop.orders)"},
	} {
		s.MySQL.Exec(t, "GRANT "+c.right+" TO"+c.to+c.option)
		wantFindings(t, b, catalogue(t, c.grant, writeGrant), c.want)
		s.MySQL.Exec(t, "REVOKE "+c.right+" FROM"+c.to)
	}
	s.MySQL.Exec(t, "REVOKE GRANT OPTION ON shop.orders FROM"+reader)
	wantFindings(t, b, catalogue(t, readGrant))

	// A role that a login has to ask for counts too.
	s.addStockRole(t)
	s.MySQL.Exec(t, "GRANT FILE ON *.* TO extra; GRANT extra TO admin WITH ADMIN OPTION")
	s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{
		"creation_statements": "CREATE USER '{{name}}'@'%' IDENTIFIED BY '{{password}}'; GRANT SELECT ON shop.* TO '{{name}}'@'%'; GRANT extra TO '{{name}}'@'%'",
	})
	wantFindings(t, open(t, s.configWith(t, mayReadAll+mayRevoke)), catalogue(t, "role: stock"), unsafe+"(file on *.*)", "leaves connections open")
}

func (s mysqlStack) rerunAndRemove(t *testing.T) {
	steps, err := s.Config(t).Setup(catalogue(t, readGrant))
	expect.OK(t, err)
	b := open(t, s.Config(t))
	cred := issue(t, b, vaulttest.Role)
	running := s.startQuery(t, cred)
	// A rerun replaces the procedure, without which the query would run on.
	s.MySQL.Exec(t, "DROP PROCEDURE vault_jit_database.end_connections; CREATE PROCEDURE vault_jit_database.end_connections(login text, seconds int) DO 1")
	app := hold(t, s.MySQL.Admin, "BEGIN; UPDATE shop.orders SET item = item WHERE id = 0")
	for _, step := range steps[:2] {
		if out, err := s.Run(step); err != nil {
			t.Fatalf("%s, with no password: %v\n%s", step.Name, err, out)
		}
	}
	expect.OK(t, run(app, "COMMIT"))
	expect.OK(t, s.try(t, issue(t, b, vaulttest.Role), readOrders))

	other := s.Config(t)
	other.Mount = "database-eu"
	steps, err = other.Setup(catalogue(t, readGrant))
	expect.OK(t, err)
	for password, want := range map[string]string{"": "set JIT_VAULT_PASSWORD", "it's": "has a quote"} {
		if out, err := s.Run(steps[0], "JIT_VAULT_PASSWORD="+password); err == nil || !strings.Contains(out, want) {
			t.Errorf("a first run with the password %q: %v\n%s", password, err, out)
		}
	}
	s.Apply(t, steps[:1])

	steps, err = s.Config(t).Remove(nil)
	expect.OK(t, err)
	s.Apply(t, steps)
	s.Vault.Call(t, "GET", "database/roles/stock", nil) // Another connection's role stays, and so does the mount.
	s.Vault.Call(t, "DELETE", "database/config/stock", nil)
	s.Vault.Call(t, "DELETE", "database/roles/stock", nil)
	s.Vault.Call(t, "PUT", "sys/leases/revoke-force/database/creds/stock", nil)
	s.Apply(t, steps)
	wantNothingInVault(t, s.Vault)
	left := s.accounts(t, "jit:database:%") + s.accounts(t, "vault_jit_database") + s.accounts(t, "jit-%") +
		s.count(t, "information_schema.schemata WHERE schema_name = 'vault_jit_database'")
	if <-running == nil || left != 0 {
		t.Errorf("the query ran on, or %d names are left", left)
	}
	if s.accounts(t, "payroll")+s.accounts(t, "jit:database-eu:%")+s.accounts(t, "vault_jit_database-eu") != 3 {
		t.Error("the operator's role, or what another mount has, is gone")
	}
}
