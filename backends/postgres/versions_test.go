package postgres

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// TestVersions runs all that depends on how PostgreSQL treats roles and connections.
func TestVersions(t *testing.T) {
	for major := 15; major <= 18; major++ {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			server := testenv.StartPostgresVersion(t, major)
			for _, test := range []struct {
				name string
				run  func(*testing.T, *testenv.Postgres)
			}{
				{"conformance", conformance},
				{"rows hold for reads and writes", rowsHold},
				{"a login cannot lift its limit", limitCannotBeLifted},
				{"other users keep their rows", otherUsersKeepTheirRows},
				{"existing policies only narrow", existingPoliciesOnlyNarrow},
				{"a table that cannot be narrowed is refused", unsafeTablesAreRefused},
				{"revocation ends connections", revocationEndsConnections},
				{"revocation wins the reconnect race", reconnectRace},
				{"replicas grant at once", replicasGrantAtOnce},
				{"leftovers are swept", leftoversAreSwept},
				{"rows follow their parent", rowsFollowTheirParent},
				{"connections start with the grant's settings", connectionsStartWithSettings},
				{"the application's later policy holds", laterPolicyHolds},
				{"remove undoes setup", removeUndoesSetup},
			} {
				t.Run(test.name, func(t *testing.T) { test.run(t, server) })
			}
		})
	}
}

func conformance(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop, ownOrders(t))
	suite := subject(ownOrders(t), binding.Args{"customer": "1"})
	suite.Open = func(t *testing.T) backends.Backend { return open(t, s.config) }
	suite.Use = func(cred backends.Credential) error { return try(cred, "SELECT 1 / count(id) FROM orders") }
	suite.Overreach = func(cred backends.Credential) error { return try(cred, "SELECT card FROM orders") }
	suite.Exists = func(req backends.Request) bool {
		return ask[bool](t, s, "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname LIKE '%' || $1)", req.Lease)
	}
	suite.Connect = func(t *testing.T, cred backends.Credential) func() error {
		conn := connect(t, cred)
		return func() error { return run(conn, "SELECT 1") }
	}
	suite.SecretPattern, suite.Deliver = regexp.MustCompile(`[A-Z2-7]{52}`), new(Config).Deliver
	backendtest.Run(t, suite)
	expect.OK(t, open(t, s.config).sweep(t.Context()))
	s.wantRoles(t, 0, 0)
}
