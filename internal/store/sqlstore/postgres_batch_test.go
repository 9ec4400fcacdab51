package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// batchFixture is a store with the sessions s0 to s9, and a lease l0 in s0.
type batchFixture struct {
	*testing.T
	*Store
	url string
}

func newBatchFixture(t *testing.T, pg *testenv.Postgres) batchFixture {
	url := pg.URL(pg.NewDatabase(t))
	f := batchFixture{t, mustOpenPostgres(t, url), url}
	expect.OK(t, f.Update(t.Context(), func(tx store.Tx) error {
		for n := range 10 {
			tx.CreateSession(&store.Session{ID: fmt.Sprint("s", n), Agents: []string{"a"}})
		}
		tx.CreateLease(&store.Lease{
			ID: "l0", CallKey: store.CallKey{Session: "s0", Turn: 1, CallID: "c"}, Agents: []string{"a"}, State: store.Active, StopAt: f.Now(),
		})
		return nil
	}))
	return f
}

type testJob struct {
	store.Prefetch
	fn func(store.Tx) error
}

// rename is a job that writes to its session.
func rename(session string) testJob {
	return testJob{store.Prefetch{Session: session}, func(tx store.Tx) error {
		s, err := tx.LockFamily(session)
		if err == nil {
			s.Task = "renamed"
			tx.SaveSession(s)
		}
		return err
	}}
}

func (f batchFixture) run(ctx context.Context, agent string, j testJob) error {
	ctx = store.WithAccount(ctx, store.Account{Purpose: store.ForGrant, Agent: agent, Family: j.Session})
	return f.Update(store.WithPrefetch(ctx, j.Prefetch), j.fn)
}

// occupy keeps agent a's batch running, until free is called.
func (f batchFixture) occupy() (free func()) {
	started, freed, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- f.run(f.Context(), "a", testJob{store.Prefetch{Session: "s9"}, func(store.Tx) error {
			close(started)
			<-freed
			return nil
		}})
	}()
	<-started
	return func() { close(freed); <-ended }
}

func (f batchFixture) awaitWaiting(want int) {
	batches := &f.engine.(*postgres).batches
	testenv.Eventually(f, "the job to queue", func() error {
		batches.mu.Lock()
		defer batches.mu.Unlock()
		if n := len(batches.byAgent["a"]); n != want {
			return fmt.Errorf("%d wait, not %d", n, want)
		}
		return nil
	})
}

// together has jobs of agent a run as one batch, in this order. Each one's result arrives in its channel.
func (f batchFixture) together(jobs ...testJob) (results []chan error) {
	defer f.occupy()()
	for n, j := range jobs {
		result := make(chan error, 1)
		results = append(results, result)
		go func() { result <- f.run(f.Context(), "a", j) }()
		f.awaitWaiting(n + 1)
	}
	return results
}

const fromRenamed = ` FROM sessions WHERE doc LIKE '%renamed%'`

func (f batchFixture) wantRenamed(want string) {
	f.Helper()
	if ids, err := all(f.reader(f.Context()), scanValue[string], `SELECT id`+fromRenamed+` ORDER BY id`); err != nil || fmt.Sprint(ids) != want {
		f.Errorf("the sessions that changed are %v, want %s: %v", ids, want, err)
	}
}

func (f batchFixture) wantCommits(want int) {
	f.Helper()
	if n, err := one(f.reader(f.Context()), scanValue[int], `SELECT count(DISTINCT xmin::text)`+fromRenamed); n != want {
		f.Errorf("the changes took %d commits, want %d: %v", n, want, err)
	}
}

func TestGroupCommit(t *testing.T) {
	pg := testenv.StartPostgres(t)
	failure := errors.New("a job's own failure")

	t.Run("waiting jobs share a commit, and one that fails before writing fails alone", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		results := f.together(rename("s0"), testJob{store.Prefetch{Session: "s1"}, func(store.Tx) error { return failure }},
			testJob{store.Prefetch{Session: "s1"}, func(store.Tx) error { panic("a bug") }}, rename("s2"), rename("gone"))
		expect.OK(t, errors.Join(<-results[0], <-results[3]))
		if failed, panicked, gone := <-results[1], <-results[2], <-results[4]; !errors.Is(failed, failure) || panicked == nil || !errors.Is(gone, store.ErrNotFound) {
			t.Errorf("the others gave %v, %v and %v", failed, panicked, gone)
		}
		f.wantRenamed("[s0 s2]")
		f.wantCommits(1)
	})

	t.Run("a job that fails after writing leaves nothing, and nobody is told of success", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		results := f.together(rename("s0"), testJob{store.Prefetch{Session: "s1"}, func(tx store.Tx) error {
			return errors.Join(rename("s1").fn(tx), failure)
		}}, rename("s2"))
		for n, result := range results {
			if err := <-result; err == nil || errors.Is(err, failure) != (n == 1) {
				t.Errorf("job %d gave %v", n, err)
			}
		}
		f.wantRenamed("[]")
	})

	t.Run("a job sees that an earlier one stopped its lease", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		var seen *store.Lease
		results := f.together(
			testJob{store.Prefetch{Session: "s0"}, func(tx store.Tx) error { _, _, err := tx.StopLeases("s0", 1, "", "ended", f.Now()); return err }},
			testJob{store.Prefetch{Session: "s0", Lease: "l0"}, func(tx store.Tx) (err error) { seen, err = tx.Lease("l0"); return err }})
		expect.OK(t, errors.Join(<-results[0], <-results[1]))
		if seen.State != store.Revoking {
			t.Errorf("it saw the lease %s", seen.State)
		}
	})

	t.Run("a locked family delays only its own job, whose proof is still fresh", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		proof := binding.Proof{Key: "k", ID: [16]byte{1}, ForgetAt: f.Now().Add(time.Minute)}
		var fresh bool
		late := testJob{store.Prefetch{Session: "s0", Proof: proof}, func(tx store.Tx) (err error) {
			fresh, err = tx.UseOnce(proof.ID, proof.ForgetAt)
			return errors.Join(err, rename("s0").fn(tx))
		}}
		var results []chan error
		expect.OK(t, mustOpenPostgres(t, f.url).Update(t.Context(), func(holder store.Tx) error {
			holder.(*tx).exec(`SET LOCAL idle_in_transaction_session_timeout = 0`)
			_, err := holder.LockFamily("s0")
			results = f.together(late, rename("s1"))
			expect.OK(t, <-results[1])
			f.wantRenamed("[s1]")
			return err
		}))
		expect.OK(t, <-results[0])
		f.wantRenamed("[s0 s1]")
		first := fresh
		expect.OK(t, f.run(t.Context(), "a", late))
		if !first || fresh {
			t.Errorf("the proof was fresh: at first %v, and again %v", first, fresh)
		}
	})

	t.Run("a proof that another transaction is using delays only its own job, which is refused", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		var fresh [2]bool
		use := func(n byte) testJob {
			proof := binding.Proof{Key: "k", ID: [16]byte{n}, ForgetAt: f.Now().Add(time.Minute)}
			return testJob{store.Prefetch{Session: fmt.Sprint("s", n), Proof: proof}, func(tx store.Tx) (err error) {
				fresh[n], err = tx.UseOnce(proof.ID, proof.ForgetAt)
				return err
			}}
		}
		var results []chan error
		expect.OK(t, mustOpenPostgres(t, f.url).Update(t.Context(), func(holder store.Tx) error {
			holder.(*tx).exec(`SET LOCAL idle_in_transaction_session_timeout = 0`)
			_, err := holder.UseOnce([16]byte{1}, f.Now().Add(time.Minute))
			results = f.together(use(1), use(0))
			expect.OK(t, <-results[1])
			return err
		}))
		if expect.OK(t, <-results[0]); fresh != [2]bool{true, false} {
			t.Errorf("the other proof, and that one, were fresh: %v", fresh)
		}
	})

	t.Run("jobs that make round trips of their own do not keep the rest waiting", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		slow := testJob{store.Prefetch{Session: "s0"}, func(tx store.Tx) error {
			for range maxBatchTrips {
				if _, err := tx.Blocks(f.Now()); err != nil {
					return err
				}
			}
			return rename("s0").fn(tx)
		}}
		results := f.together(slow, rename("s1"))
		expect.OK(t, errors.Join(<-results[0], <-results[1]))
		f.wantRenamed("[s0 s1]")
		f.wantCommits(2)
	})

	t.Run("a batch takes a free lane, and waits if there is none", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		record := testJob{store.Prefetch{Session: "s0"}, func(tx store.Tx) error {
			tx.Append(audit.Record{Time: f.Now(), Session: "s0"})
			return nil
		}}
		result := make(chan error, 1)
		expect.OK(t, mustOpenPostgres(t, f.url).Update(t.Context(), func(holder store.Tx) error {
			holder.(*tx).exec(`SET LOCAL idle_in_transaction_session_timeout = 0`)
			_, err := holder.(*tx).count(`SELECT 1 FROM audit_lanes WHERE lane = ? FOR UPDATE`, laneOf(auditRow{Record: audit.Record{Session: "s0"}}))
			expect.OK(t, errors.Join(err, f.run(t.Context(), "a", record)))
			_, err = holder.(*tx).count(`SELECT 1 FROM audit_lanes FOR UPDATE`)
			go func() { result <- f.run(t.Context(), "a", record) }()
			testenv.Eventually(t, "the batch to wait", func() error {
				_, err := one(f.reader(t.Context()), scanValue[int], `SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'`)
				return err
			})
			return err
		}))
		expect.OK(t, <-result)
		if entries, err := f.Read(t.Context()).Audit(store.AuditFilter{}); len(entries) != 2 {
			t.Errorf("the log has %d records: %v", len(entries), err)
		}
	})

	t.Run("a busy agent delays no other, and a caller that gives up writes nothing", func(t *testing.T) {
		f := newBatchFixture(t, pg)
		free := f.occupy()
		expect.OK(t, f.run(t.Context(), "b", rename("s1")))
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- f.run(ctx, "a", rename("s0")) }()
		f.awaitWaiting(1)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("it gave %v", err)
		}
		free()
		f.wantRenamed("[s1]")
	})
}

func TestAFamilyCannotFillABatch(t *testing.T) {
	queues := batchQueues{byAgent: map[string][]*postgresJob{}}
	for range 2 * maxPostgresBatch {
		queues.add("a", &postgresJob{root: "flood"})
	}
	queues.add("a", &postgresJob{root: "other"})
	if batch := queues.take("a"); batch[len(batch)-1].root != "other" {
		t.Error("the other family has to wait")
	}
}
