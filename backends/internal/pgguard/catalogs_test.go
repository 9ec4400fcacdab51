package pgguard

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// A new connection has empty caches, so its statistics show every catalog that our statements can need.
func TestEveryCatalogThatIsReadIsLocked(t *testing.T) {
	for major := 15; major <= 18; major++ {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			server := testenv.StartPostgresVersion(t, major)
			server.Exec(t, "postgres", `CREATE TABLE logins (); CREATE ROLE lease LOGIN PASSWORD 'test'; CREATE ROLE maker IN ROLE lease; CREATE ROLE guard LOGIN PASSWORD 'test' IN ROLE maker`)
			query := func(user, sql string) [][][]byte {
				conn, err := pgconn.Connect(t.Context(), server.URLFor(user, "test", "postgres"))
				expect.OK(t, err)
				t.Cleanup(func() { _ = conn.Conn().Close() })
				results, err := conn.Exec(t.Context(), sql).ReadAll()
				expect.OK(t, err)
				return results[len(results)-1].Rows
			}
			held := map[string]bool{}
			for _, row := range query("guard", begin+lockCatalogs+"; SELECT relation FROM pg_lock_status() WHERE pid = pg_backend_pid()") {
				held[string(row[0])] = true
			}
			read := func(sql string) map[string]int {
				scans := map[string]int{}
				for _, row := range query("guard", begin+sql+"; SELECT n FROM generate_series(1, 16383) n WHERE pg_stat_get_xact_numscans(n) > 0") {
					scans[string(row[0])]++
				}
				return scans
			}
			query("lease", "SELECT count(pg_advisory_lock(i)) FROM generate_series(1, 500) i")
			needed, anyway := read(refresh+fmt.Sprintf(killBlockers, true, "'public.logins'", "'^lease$'")+"; SELECT set_config('role', 'maker', true); "+fmt.Sprintf(killLogin, "'lease'")), read("SELECT")
			if len(needed) <= len(anyway) {
				t.Fatalf("the statistics show %d catalogs, against %d for doing nothing", len(needed), len(anyway))
			}
			for oid := range needed {
				if !held[oid] {
					t.Errorf("%s is read and not locked", query("guard", "SELECT "+oid+"::regclass")[0][0])
				}
			}
		})
	}
}

func TestALoginThatIsNewerThanTheTransactionIsKilled(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgresVersion(t, 18)
	server.Exec(t, "postgres", "CREATE ROLE guard LOGIN PASSWORD 'test'")
	// It is not started, so it stays in its first transaction.
	g := &Guard{config: Config{Log: slog.New(slog.DiscardHandler), Connect: func(ctx context.Context) (*pgconn.PgConn, error) {
		return pgconn.Connect(ctx, server.URLFor("guard", "test", "postgres"))
	}}}
	g.handOver(t.Context(), nil)
	defer closeConn(t.Context(), g.holder)
	for _, login := range []string{"first", "second", "third"} {
		server.Exec(t, "postgres", "CREATE ROLE "+login+" LOGIN PASSWORD 'test' ROLE guard")
		conn, err := pgconn.Connect(t.Context(), server.URLFor(login, "test", "postgres"))
		expect.OK(t, err)
		g.Kill(t.Context(), login)
		expect.Error(t, conn.Exec(t.Context(), "SELECT pg_sleep(5)").Close(), "57P01")
	}
}
