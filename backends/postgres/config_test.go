package postgres

import (
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestValidate(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://jit@db.example.com/shop":                      "db.example.com:5432 shop verify-full",
		"postgresql://jit@[::1]:6543/my%20shop":                   "[::1]:6543 my shop disable",
		"postgres://jit@db.example.com:5433/shop?sslmode=require": "db.example.com:5433 shop require",
	} {
		c := Config{URL: url, PasswordFile: "password"}
		expect.OK(t, c.Validate())
		if got := c.address() + " " + c.database + " " + c.sslMode; got != want {
			t.Errorf("%s gave %s", url, got)
		}
	}
	for url, phrase := range map[string]string{ //nolint:gosec // Made-up passwords, to see them refused.
		"host=db password=hunter2":                "not a PostgreSQL URL",
		"postgres://jit:hunter2%@db/shop":         "not a PostgreSQL URL",
		"postgres://jit:hunter2@db/shop":          "holds a password",
		"postgres://jit@db/shop?password=hunter2": "holds a password",
		"postgres://jit@db/shop?host=other":       "no parameter but sslmode",
		"postgres://jit@db/shop?sslmode=prefer":   "unknown sslmode",
		"postgres://db/shop":                      "needs an account",
		"postgres://j'it@db/shop":                 "needs an account",
		"postgres://pg@db/shop":                   "needs an account",
		"postgres://jit@a,b/shop":                 "needs one host",
		"postgres://jit@db:70000/shop":            "needs one host",
		"postgres://jit@db":                       "needs a database",
	} {
		err := (&Config{URL: url, PasswordFile: "password"}).Validate()
		if expect.Error(t, err, phrase); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the password shows in %q", err)
		}
	}
	const url = "postgres://jit@127.0.0.1/shop"
	for phrase, c := range map[string]Config{
		"password_file: is missing":       {URL: url},
		"ca_file: has no effect":          {URL: url, PasswordFile: "password", CAFile: "ca.pem"},
		"max_connections":                 {URL: url, PasswordFile: "password", MaxConnections: -1},
		"lease_connections":               {URL: url, PasswordFile: "password", LeaseConnections: -1},
		"tool_address: is not an address": {URL: url, PasswordFile: "password", ToolAddress: "postgres://pool:6432"},
		"tool_address: is off loopback":   {URL: url, PasswordFile: "password", ToolAddress: "pool.example.com:6432"},
		"scram_iterations":                {URL: url, PasswordFile: "password", SCRAMIterations: -1},
	} {
		expect.Error(t, c.Validate(), phrase)
	}
}

func TestTLSAndNoPasswordInTheLog(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t, "logging_collector=on", "log_filename=all.log"), shop, allOrders(t))
	s.config.CAFile = setting.File(s.ServeTLS(t))
	s.Exec(t, "postgres", "ALTER ROLE "+string(s.config.account)+" SET log_statement = 'all'")
	s.config.URL += "?sslmode=verify-full"
	cred := issue(t, open(t, s.config), allOrders(t), nil)
	if cred.Connection["sslmode"] != "verify-full" {
		t.Errorf("the connection is %v", cred.Connection)
	}
	cred.Connection["sslmode"] = "require"
	expect.OK(t, try(cred, readOrders))
	logged := "SELECT strpos(pg_read_file('log/all.log'), $1) > 0"
	await(t, s, logged, quote(cred.Name)+" LOGIN PASSWORD 'SCRAM-SHA-256$4096:")
	if ask[bool](t, s, logged, cred.Fields["password"].Reveal()) {
		t.Error("the password is in the server's log")
	}

	s.config.CAFile = ""
	_, err := tryIssue(t, open(t, s.config), allOrders(t), nil)
	expect.Error(t, err, "cannot connect")
	s.config.PasswordFile += ".missing"
	_, err = s.config.Open(t.Context(), backendtest.Env(t, time.Now))
	expect.Error(t, err, "password_file")
}
