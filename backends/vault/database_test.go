package vault_test

import (
	"maps"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

func TestDatabaseSetting(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	config := s.Config(t)
	b := open(t, config)
	cred := issue(t, b, vaulttest.Role)
	want := map[string]string{"host": "127.0.0.1", "port": s.Postgres.Addr[len("127.0.0.1:"):], "database": "shop", "sslmode": "disable"}
	if !maps.Equal(cred.Connection, want) {
		t.Errorf("the connection is %v", cred.Connection)
	}

	// Tools get the other address. The issuer keeps to the first, and nothing listens on this one.
	config = s.Config(t)
	config.Database.ToolAddress = testenv.FreeAddr(t)
	pooled := open(t, config)
	sent := issue(t, pooled, vaulttest.Role)
	if d := config.Deliver(sent); d.Settings["PGHOST"]+":"+d.Settings["PGPORT"] != config.Database.ToolAddress || d.Addresses[0] != config.Database.ToolAddress {
		t.Errorf("the delivery is %+v", d)
	}
	wantCaveat(t, mustRevoke(t, pooled, sent.Handle, backends.Verified), "")

	// This server has no TLS, so the login cannot be tried, which proves nothing.
	config = s.Config(t)
	config.Database.SSLMode = "require"
	wantCaveat(t, mustRevoke(t, open(t, config), cred.Handle, backends.Accepted), "could not look")
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	config := s.Config(t)
	config.Database.ToolAddress = s.Postgres.StartPgBouncer(t)
	b, server, pooler := open(t, config), *s.Stack, *s.Postgres
	pooler.Addr, server.Postgres = config.Database.ToolAddress, &pooler
	pooled := stack{&server}

	cred, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	idle, outcome := pooled.connect(t, cred, readOrders), pooled.startQuery(t, cred)
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	expect.Error(t, <-outcome, "57P01")
	if _, err := idle.Exec(t.Context(), readOrders); err == nil || pooled.try(cred, readOrders) == nil {
		t.Error("the login works through the pooler")
	}
	expect.OK(t, pooled.try(sibling, readOrders))
}
