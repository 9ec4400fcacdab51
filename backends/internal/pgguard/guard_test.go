package pgguard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// holdEveryLock takes each entry of the lock table as soon as anyone frees it.
const holdEveryLock = `DO $$ DECLARE i int := 0; BEGIN LOOP
	BEGIN LOOP i := i + 1; PERFORM pg_advisory_lock(i); END LOOP; EXCEPTION WHEN out_of_memory THEN END; END LOOP; END $$`

type server struct{ *testenv.Postgres }

func (s server) dial(ctx context.Context, user string) (*pgconn.PgConn, error) {
	return pgconn.Connect(ctx, s.URLFor(user, "test", "postgres"))
}

func (s server) connect(t *testing.T, user string) *pgconn.PgConn {
	t.Helper()
	conn, err := s.dial(t.Context(), user)
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Conn().Close() })
	return conn
}

func run(conn *pgconn.PgConn, sql string) error { return conn.Exec(context.Background(), sql).Close() }

func start(conn *pgconn.PgConn, sql string) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- run(conn, sql) }()
	return outcome
}

func TestGuard(t *testing.T) {
	for _, major := range []int{15, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			s := server{testenv.StartPostgresVersion(t, major, "max_connections=20")}
			s.Exec(t, "postgres", `CREATE ROLE lease_a LOGIN PASSWORD 'test'; CREATE ROLE lease_b LOGIN PASSWORD 'test';
				CREATE ROLE app LOGIN PASSWORD 'test'; CREATE ROLE guard LOGIN PASSWORD 'test' IN ROLE pg_signal_backend`)
			g := pgguard.Start(t.Context(), pgguard.Config{
				Connect: func(ctx context.Context) (*pgconn.PgConn, error) { return s.dial(ctx, "guard") },
				Logins:  "^lease_", Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})),
			})
			defer g.Close()
			g.Started(t.Context())
			app := s.connect(t, "app")

			t.Run("a kill passes a lock table that someone else keeps full", func(t *testing.T) {
				victim, sibling, hog := s.connect(t, "lease_a"), s.connect(t, "lease_b"), s.connect(t, "app")
				// A change to a role empties the caches that could answer without a lock.
				hogging := start(hog, "ALTER ROLE app PASSWORD 'test'; COMMIT; "+holdEveryLock)
				testenv.Eventually(t, "a full lock table", func() error {
					conn, err := s.dial(t.Context(), "app")
					if err == nil {
						return errors.Join(errors.New("there is room"), conn.Close(t.Context()))
					}
					return nil
				})
				sleeping := start(victim, "SELECT pg_sleep(60)")
				g.Kill(t.Context(), "lease_a")
				expect.Error(t, <-sleeping, "57P01")
				g.Relieve(t.Context(), &pgconn.PgError{Code: pgguard.OutOfMemory})
				expect.OK(t, hog.CancelRequest(t.Context()))
				expect.Error(t, <-hogging, "57014") // It is not one of the logins, so it was not terminated.
				expect.OK(t, run(hog, ";"))
				expect.OK(t, hog.Close(t.Context()))
				testenv.Eventually(t, "the sibling", func() error { return run(sibling, "SELECT FROM pg_roles") })
			})

			t.Run("a login that keeps the lock table full is ended unasked", func(t *testing.T) {
				// A guard that lacks a connection would notice by failing to connect.
				testenv.Eventually(t, "both of the guard's connections", func() error {
					result := app.ExecParams(t.Context(), "SELECT FROM pg_stat_activity WHERE usename = 'guard'", nil, nil, nil, nil).Read()
					if len(result.Rows) < pgguard.Connections {
						return errors.Join(errors.New("one is missing"), result.Err)
					}
					return nil
				})
				greedy := s.connect(t, "lease_a")
				expect.OK(t, run(greedy, "SET statement_timeout = '1min'"))
				expect.Error(t, run(greedy, holdEveryLock), "57P01")
				testenv.Eventually(t, "the application", func() error { return run(app, "SELECT FROM pg_roles") })
			})

			t.Run("so is one that queues for a catalog", func(t *testing.T) {
				expect.OK(t, run(app, "BEGIN; SELECT FROM pg_roles"))
				// PostgreSQL takes this lock before it checks the permission.
				expect.Error(t, run(s.connect(t, "lease_a"), "CREATE RULE r AS ON DELETE TO pg_authid DO NOTHING"), "57P01")
				expect.OK(t, run(app, "COMMIT"))
			})

			t.Run("an admin gets a catalog", func(t *testing.T) {
				s.Exec(t, "postgres", "VACUUM FULL pg_auth_members")
				sleeping := start(s.connect(t, "lease_a"), "SELECT pg_sleep(60)")
				testenv.Eventually(t, "a kill", func() error {
					g.Kill(t.Context(), "lease_a")
					select {
					case <-sleeping:
						return nil
					default:
						return errors.New("it still runs")
					}
				})
			})
		})
	}
}

func TestRestrictPublic(t *testing.T) {
	for _, major := range []int{15, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			s := server{testenv.StartPostgresVersion(t, major)}
			const login = "shop_aaaaaaaaaaaaaaaaaaaa"
			s.Exec(t, "postgres", `CREATE ROLE shop_maker_0; CREATE ROLE readers; CREATE ROLE "jit-a" LOGIN PASSWORD 'test' IN ROLE readers;
				CREATE ROLE `+login+` LOGIN PASSWORD 'test'; CREATE ROLE app LOGIN PASSWORD 'test'; CREATE ROLE aloof LOGIN NOINHERIT PASSWORD 'test'`)
			want := func(allowed bool, users ...string) {
				t.Helper()
				for _, user := range users {
					conn := s.connect(t, user)
					for _, sql := range []string{"CREATE TEMP TABLE t ()", "SELECT pg_try_advisory_xact_lock_shared(1, 2)", "SELECT lo_create(0)"} {
						if err := run(conn, sql); (err == nil) != allowed {
							t.Errorf("%s: %s gave %v", user, sql, err)
						}
					}
				}
			}
			warnings := func() int {
				result := s.connect(t, "app").ExecParams(t.Context(), pgguard.PublicWarning, nil, nil, nil, nil).Read()
				expect.OK(t, result.Err)
				return len(result.Rows)
			}
			s.Exec(t, "postgres", pgguard.RestrictPublic+pgguard.RestrictPublic)
			want(true, "app", "aloof")
			want(false, login, "jit-a")
			restricted := warnings()
			s.Exec(t, "postgres", pgguard.RestorePublic+pgguard.RestorePublic)
			want(true, "app", login)
			if restored := warnings(); restricted != 0 || restored != 1 {
				t.Errorf("%d warnings while restricted, and %d after", restricted, restored)
			}
		})
	}
}
