package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// maxPostgresBatch bounds how long the first transaction of a batch waits for the last, and how many families a
	// replica that stalls keeps locked.
	maxPostgresBatch = 64
	// maxFamilyJobs leaves room in each batch for the agent's other families.
	maxFamilyJobs = 16
	// maxBatchTrips is how many round trips a batch makes before it starts no more jobs. Most jobs need none of their
	// own, and those that do may be slow.
	maxBatchTrips = 6
)

// errLeftOut is the result of a job that its batch did not start, and that must run by itself.
var errLeftOut = errors.New("the job was left out of its batch")

// postgresJob is a transaction. One with a Prefetch may share its commit with others.
type postgresJob struct {
	fn transaction
	store.Prefetch
	// root names the family of Session.
	root string
	// proofIsMarked is true once the proof has been marked as used. proofIsFresh then says that it was not before, until
	// the job asks.
	proofIsMarked, proofIsFresh bool
	err                         error
	done                        chan struct{}
}

// batchQueues has the waiting jobs of each agent for which a goroutine is running batches. A batch is of one agent,
// since its jobs wait for each other and can fail together.
type batchQueues struct {
	mu      sync.Mutex
	byAgent map[string][]*postgresJob
}

// transact does group commit for the transactions that have a Prefetch: whatever one agent has waiting takes its
// locks in one round trip, and commits in another. A batch waits for no family's lock, so a job whose family is locked
// runs by itself afterwards, as every other transaction does.
func (p *postgres) transact(ctx context.Context, fn transaction) error {
	j := &postgresJob{fn: fn}
	if prefetch, found := store.PrefetchOf(ctx); found {
		j.Prefetch, j.root, j.done = prefetch, binding.RootID(prefetch.Session), make(chan struct{})
		if err := p.submit(ctx, j); !errors.Is(err, errLeftOut) {
			return err
		}
	}
	conn, release, err := p.acquire(ctx, true)
	if err != nil {
		return err
	}
	defer release()
	return p.newWriter(ctx, conn).runAlone(j)
}

// submit runs a job in a batch. It gives up only before the job has started, so its caller is never left unsure of the
// result.
func (p *postgres) submit(ctx context.Context, j *postgresJob) error {
	account := store.AccountOf(ctx)
	if first := p.batches.add(account.Agent, j); first {
		go p.runBatches(store.Account{Purpose: account.Purpose, Agent: account.Agent}) //nolint:gosec // It serves many requests.
	}
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	select {
	case <-j.done:
	case <-ctx.Done():
		if p.batches.remove(account.Agent, j) {
			return fmt.Errorf("waiting for a connection to the store: %w", ctx.Err())
		}
		<-j.done
	}
	return j.err
}

// runBatches runs an agent's batches, one at a time, until it has no job left. Two at a time would be half as large,
// and cost more than they gain.
func (p *postgres) runBatches(account store.Account) {
	ctx := store.WithAccount(context.Background(), account)
	for !p.batches.closeIfEmpty(account.Agent) {
		// The connection comes first: until then, the jobs' callers may give up.
		conn, release, err := p.acquire(ctx, false)
		batch := p.batches.take(account.Agent)
		if err == nil {
			if len(batch) > 0 {
				err = p.newWriter(ctx, conn).runTogether(batch)
			}
			release()
		}
		for _, j := range batch {
			// A job that was left out fails too, since the mark on its proof is lost.
			if err != nil && (j.err == nil || errors.Is(j.err, errLeftOut)) {
				j.err = err
			}
			close(j.done)
		}
	}
}

// add queues a job, and reports whether the agent had no queue, so that nobody is running its batches.
func (b *batchQueues) add(agent string, j *postgresJob) (first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting, open := b.byAgent[agent]
	b.byAgent[agent] = append(waiting, j)
	return !open
}

// remove reports whether the job was still waiting.
func (b *batchQueues) remove(agent string, j *postgresJob) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := slices.Index(b.byAgent[agent], j)
	if n >= 0 {
		b.byAgent[agent] = slices.Delete(b.byAgent[agent], n, n+1)
	}
	return n >= 0
}

// take removes the agent's next batch from its queue.
func (b *batchQueues) take(agent string) (batch []*postgresJob) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ofFamily := map[string]int{}
	b.byAgent[agent] = slices.DeleteFunc(b.byAgent[agent], func(j *postgresJob) bool {
		taken := len(batch) < maxPostgresBatch && ofFamily[j.root] < maxFamilyJobs
		if taken {
			batch = append(batch, j)
			ofFamily[j.root]++
		}
		return taken
	})
	return batch
}

func (b *batchQueues) closeIfEmpty(agent string) (closed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.byAgent[agent]) > 0 {
		return false
	}
	delete(b.byAgent, agent)
	return true
}

// runTogether runs jobs in one transaction, and sets each one's err. It returns an error if that did not commit.
func (w *postgresWriter) runTogether(jobs []*postgresJob) error {
	for _, j := range jobs {
		j.err = errLeftOut
	}
	w.anyLane = true
	if err := w.prefetch(jobs, false); err != nil {
		if err = w.rollback(err); errors.Is(err, store.ErrBusy) {
			return nil // Another transaction is using one of the proofs, and only that proof's job should wait.
		}
		return err
	}
	locked := slices.DeleteFunc(slices.Clone(jobs), func(j *postgresJob) bool { return w.sessions[j.root] == nil })
	var records []auditRow
	for _, j := range locked {
		if w.trips >= maxBatchTrips {
			break
		}
		w.job, w.wrote = j, false
		var own []auditRow
		own, j.err = j.fn.callRecovering(w)
		// A job seldom fails once it has written, so undoing the whole batch costs less than a savepoint for each.
		if j.err != nil && (w.wrote || w.err != nil) {
			//nolint:errorlint // Not wrapped: the other jobs must not take the cause for their own.
			return w.rollback(fmt.Errorf("a transaction of the same batch failed: %v", j.err))
		}
		if j.err == nil {
			records = append(records, own...)
		}
	}
	return w.commit(records)
}

// runAlone runs one job, which waits for its locks.
func (w *postgresWriter) runAlone(j *postgresJob) error {
	w.job = j
	if j.root != "" {
		if err := w.prefetch([]*postgresJob{j}, true); err != nil {
			return w.rollback(err)
		}
	}
	records, err := j.fn(w)
	if err != nil {
		return w.rollback(err)
	}
	return w.commit(records)
}
