package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// batchesPerAgent is how many of an agent's batches run at once. While one waits for the disk, the next can work.
	batchesPerAgent = 2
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

// batchQueue is one agent's jobs. A batch is of one agent, since its jobs wait for each other and can fail together.
type batchQueue struct {
	waiting []*postgresJob
	// running counts the goroutines that serve the queue, and inBatch holds the roots of their jobs' families.
	running int
	inBatch map[string]bool
}

// batchQueues has a queue for each agent with jobs under way.
type batchQueues struct {
	mu      sync.Mutex
	byAgent map[string]*batchQueue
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
	p.batches.mu.Lock()
	q := p.batches.byAgent[account.Agent]
	if q == nil {
		q = &batchQueue{inBatch: map[string]bool{}}
		p.batches.byAgent[account.Agent] = q
	}
	q.waiting = append(q.waiting, j)
	if q.running < batchesPerAgent && !q.inBatch[j.root] {
		q.running++
		go p.serve(store.Account{Purpose: account.Purpose, Agent: account.Agent}, q)
	}
	p.batches.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
	}
	p.batches.mu.Lock()
	n := slices.Index(q.waiting, j)
	if n >= 0 {
		q.waiting = slices.Delete(q.waiting, n, n+1)
	}
	p.batches.mu.Unlock()
	if n >= 0 {
		return fmt.Errorf("waiting for a connection to the store: %w", ctx.Err())
	}
	<-j.done
	return j.err
}

// serve runs batches until the queue has no job for it.
func (p *postgres) serve(account store.Account, q *batchQueue) {
	ctx := store.WithAccount(context.Background(), account)
	for more := true; more; {
		// The connection comes first: until then, the jobs' callers may give up.
		conn, release, err := p.acquire(ctx, false)
		batch := p.batches.take(q)
		if err == nil {
			err = p.runBatch(ctx, conn, batch)
			release()
		}
		more = p.batches.finish(account.Agent, q, batch, err)
	}
}

func (p *postgres) runBatch(ctx context.Context, conn *pgxpool.Conn, batch []*postgresJob) error {
	if len(batch) == 0 {
		return nil
	}
	return p.newWriter(ctx, conn).runTogether(batch)
}

// take removes the next batch from a queue. It leaves the jobs of families that the agent's other batch has locked.
func (b *batchQueues) take(q *batchQueue) (batch []*postgresJob) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ofFamily := map[string]int{}
	q.waiting = slices.DeleteFunc(q.waiting, func(j *postgresJob) bool {
		taken := len(batch) < maxPostgresBatch && ofFamily[j.root] < maxFamilyJobs && !q.inBatch[j.root]
		if taken {
			batch = append(batch, j)
			ofFamily[j.root]++
		}
		return taken
	})
	for _, j := range batch {
		q.inBatch[j.root] = true
	}
	return batch
}

// finish answers the jobs of a batch, with err if that is not nil, and reports whether there is a job to take.
func (b *batchQueues) finish(agent string, q *batchQueue, batch []*postgresJob, err error) (more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, j := range batch {
		// A job that was left out fails too, since the mark on its proof is lost.
		if err != nil && (j.err == nil || errors.Is(j.err, errLeftOut)) {
			j.err = err
		}
		delete(q.inBatch, j.root)
		close(j.done)
	}
	if slices.ContainsFunc(q.waiting, func(j *postgresJob) bool { return !q.inBatch[j.root] }) {
		return true
	}
	q.running--
	if q.running == 0 {
		delete(b.byAgent, agent)
	}
	return false
}

// runTogether runs jobs in one transaction, and sets each one's err. It returns an error if that did not commit.
func (w *postgresWriter) runTogether(jobs []*postgresJob) error {
	for _, j := range jobs {
		j.err = errLeftOut
	}
	w.anyLane = true
	locked, err := w.prefetch(jobs, false)
	if err != nil {
		if err = w.rollback(err); errors.Is(err, store.ErrBusy) {
			return nil // Another transaction is using one of the proofs, and only that proof's job should wait.
		}
		return err
	}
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
		if _, err := w.prefetch([]*postgresJob{j}, true); err != nil {
			return w.rollback(err)
		}
	}
	records, err := j.fn(w)
	if err != nil {
		return w.rollback(err)
	}
	return w.commit(records)
}
