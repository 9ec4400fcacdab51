package compat

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestEveryFormatOpens(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { opensEvery(t, "sqlite", nil) })
	t.Run("postgres", func(t *testing.T) { opensEvery(t, "postgres", testenv.StartPostgres(t)) })
}

// opensEvery and what it calls take a nil pg for SQLite.
func opensEvery(t *testing.T, dialect string, pg *testenv.Postgres) {
	migrations, err := os.ReadDir("../../store/sqlstore/migrations/" + dialect)
	expect.OK(t, err)
	current := fmt.Sprintf("testdata/%s-%d", dialect, len(migrations))
	switch _, err := os.Stat(current); {
	case *update && (err != nil || *overwrite):
		record(t, current, pg)
	case *update:
		t.Logf("%s is kept; if its format was never released, -overwrite replaces it", current)
	case err != nil:
		t.Fatalf("this format has no fixture; record one with -update: %v", err)
	}
	fixtures, err := filepath.Glob("testdata/" + dialect + "-*")
	expect.OK(t, err)
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) { opens(t, fixture, pg) })
	}
}

// openStore opens a fixture's store as an upgraded issuer would find it.
func openStore(t *testing.T, cfg *config.Config, dir string, pg *testenv.Postgres) *sqlstore.Store {
	if pg == nil {
		st, err := sqlstore.OpenSQLite(t.Context(), server.SQLitePath(cfg))
		expect.OK(t, err)
		return st
	}
	cfg.Store = pg.URL(pg.NewDatabase(t))
	output(t, pg.Psql, "--set=ON_ERROR_STOP=1", "--file", filepath.Join(dir, dumpFile), cfg.Store)
	st, err := sqlstore.OpenPostgres(t.Context(), cfg.Store)
	expect.OK(t, err)
	expect.OK(t, st.Adopt(t.Context())) // The dump stands for the database itself, not for a backup.
	return st
}

func opens(t *testing.T, fixture string, pg *testenv.Postgres) {
	dir, ctx := t.TempDir(), t.Context()
	copyPrivately(t, dir, fixture)
	cfg, err := config.Load(filepath.Join(dir, "issuer.yaml"), config.Options{Drivers: server.Drivers()})
	expect.OK(t, err)

	// The records are read before a server runs, since it ends whatever has lapsed.
	st := openStore(t, cfg, dir, pg)
	defer func() { _ = st.Close() }()
	if diff := cmp.Diff(recorded, describe(t, st.Read(ctx))); diff != "" {
		t.Errorf("the records (-want +got):\n%s", diff)
	}
	isFormat1 := strings.HasSuffix(fixture, "-1")
	if !isFormat1 {
		checkConsent(t, st.Read(ctx))
		checkSamples(t, st)
	}
	token, err := os.ReadFile(filepath.Clean(filepath.Join(dir, "live-token")))
	expect.OK(t, err)
	live, err := st.Read(ctx).LeaseOfToken(store.KeyOf(string(token)))
	expect.OK(t, err)
	keys, err := server.KeysOf(ctx, cfg, st)
	expect.OK(t, err)
	if plain, err := keys.Unseal(live.Sealed, "lease "+live.ID); err != nil || !bytes.Contains(plain, token) {
		t.Errorf("the live lease does not unseal to its token: %v", err)
	}
	verify := func() audit.Report {
		checkpoints, err := os.Open(string(cfg.Audit.CheckpointFile))
		expect.OK(t, err)
		defer checkpoints.Close()
		report, err := audit.Verify(ctx, st, keys, audit.ReadCheckpoints(checkpoints))
		if err != nil || len(report.Faults) > 0 || report.Given == 0 || report.Unsigned > 0 || !report.PrunedAt.IsZero() {
			t.Fatalf("the audit log is not whole and signed: %+v, %v", report, err)
		}
		return report
	}
	before := verify()
	expect.OK(t, st.Close())

	running, err := server.Open(ctx, cfg, server.Options{Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	expect.OK(t, err)
	defer running.Close()
	if !isFormat1 {
		checkAccounts(t, running.Accounts())
	}
	st, err = server.ReadStore(ctx, cfg)
	expect.OK(t, err)
	testenv.Eventually(t, "the server to end the lapsed lease", func() error {
		l, err := st.Read(ctx).Lease(live.ID)
		if err == nil && (l.State != store.Ended || l.Attempts > 0) {
			err = fmt.Errorf("it is %s after %d failures: %s", l.State, l.Attempts, l.Error)
		}
		return err
	})
	testenv.Eventually(t, "the server to sweep the fences", func() error {
		fences, err := st.Read(ctx).Fences()
		if len(fences) > 0 {
			err = fmt.Errorf("%s is up", fences[0].ID)
		}
		return err
	})
	expect.OK(t, running.Close())
	if after := verify(); after.Records <= before.Records {
		t.Errorf("the audit log had %d records, and now has %d", before.Records, after.Records)
	}
}

// recorded is what record leaves of corp:alice, newest first.
var recorded = []string{
	`session "live" of corp:alice [corp:support] [fleet:live], turn 1, seen map[untrusted:1], ended false ""`,
	`lease thread.read thread="42" at mail: active "", sealed true`,
	`session "revoked" of corp:alice [corp:support] [fleet:revoked], turn 1, seen map[untrusted:1], ended true "revoked"`,
	`lease thread.read thread="42" at mail: ended "revoked", sealed false`,
	`session "completed" of corp:alice [corp:support] [fleet:completed], turn 1, seen map[], ended true "completed"`,
	`lease thread.forward thread="42" to="bob@example.com" at mail: ended "completed", sealed false`,
	`approval thread.forward thread="42" to="bob@example.com" [ask policy.cedar:1]: approved by ops:root "checked"`,
	`block of fleet:revoked by ops:root "misbehaved" for 1h0m0s`,
}

func describe(t *testing.T, r store.Reader) (lines []string) {
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	sessions, err := r.Sessions(store.SessionFilter{Principal: "corp:alice"})
	if err != nil || len(sessions) == 0 {
		t.Fatalf("no sessions: %v", err)
	}
	for _, s := range sessions {
		say("session %q of %s %v %v, turn %d, seen %v, ended %t %q", s.Task, s.Principal, s.Groups, s.Agents, s.Turn.N, s.Seen, s.Ended(), s.EndReason)
		leases, err := r.Leases(store.LeaseFilter{Session: s.ID})
		expect.OK(t, err)
		for _, l := range leases {
			say("lease %s %v at %s: %s %q, sealed %t", l.Action, l.Args, l.Backend, l.State, l.EndReason, len(l.Sealed) > 0)
		}
		approvals, err := r.Approvals(store.ApprovalFilter{Session: s.ID})
		expect.OK(t, err)
		for _, a := range approvals {
			say("approval %s %v %v: %s by %s %q", a.Action, a.Args, a.Rules, a.Verdict, a.By, a.Reason)
		}
	}
	blocks, err := r.Blocks(sessions[0].CreatedAt)
	expect.OK(t, err)
	for _, b := range blocks {
		say("block of %s by %s %q for %v", b.Agent, b.By, b.Reason, b.ExpiresAt.Sub(b.CreatedAt))
	}
	return lines
}
