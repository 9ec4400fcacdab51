package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// maxBatch bounds how long the first transaction of a batch waits for the last.
	maxBatch = 128
	// At targetBatch jobs, the writer stops waiting for more and commits. With a larger one, every request would be
	// in the batch, and the processors would be idle during its commit.
	targetBatch = 12
)

var errClosed = errors.New("the store is closed")

// sqliteWriter does group commit. One goroutine runs the waiting transactions (jobs) in turn, and commits them as one
// batch. Another syncs the write-ahead log, while the first goes on to the next batch. No job returns before its sync,
// so this is as durable as synchronous=FULL. A reader, though, may see a commit just before it is synced.
type sqliteWriter struct {
	sqliteConn
	sqliteCache
	wal     *sqliteWAL
	reserve *reserve

	// head is the end of the audit log's hash chain, including the batch in progress.
	head audit.Link
	// busy is true if the last batch had more than one job.
	busy bool

	jobs      chan *job
	committed chan []*job
	stop      chan struct{}
	running   sync.WaitGroup
}

type job struct {
	fn transaction
	// ends is true if the job is part of an end or a revocation.
	ends bool
	err  error
	done chan struct{}
}

func startSQLiteWriter(db *sql.DB, path string, space *reserve) (*sqliteWriter, error) {
	conn, err := db.Conn(context.Background())
	if err != nil {
		return nil, err
	}
	w := &sqliteWriter{
		sqliteConn: sqliteConn{conn: conn, statements: map[string]*sql.Stmt{}},
		reserve:    space, jobs: make(chan *job), committed: make(chan []*job, 16), stop: make(chan struct{}),
	}
	// The log exists from the first read until this connection closes.
	if err = w.loadUsedIDs(); err == nil {
		w.wal, err = openWAL(db, path)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	w.running.Go(w.run)
	w.running.Go(w.syncCommitted)
	return w, nil
}

// submit runs fn as a job, and returns once it is committed and synced. It gives up on ctx only before the job has
// started, so a cancelled caller is never left unsure of the result.
func (w *sqliteWriter) submit(ctx context.Context, fn transaction) error {
	if err := w.wal.failure(); err != nil {
		return err
	}
	purpose := store.AccountOf(ctx).Purpose
	j := &job{fn: fn, ends: purpose != store.ForGrant && purpose != store.ForHousekeeping, done: make(chan struct{})}
	select {
	case w.jobs <- j:
		<-j.done
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	case <-w.stop:
		return errClosed
	}
}

func (w *sqliteWriter) run() {
	defer close(w.committed)
	for {
		select {
		case <-w.stop:
			return
		case first := <-w.jobs:
			batch, err := w.commitBatch(first)
			w.wal.wrote(w.changed)
			w.busy, w.changed = len(batch) > 1, 0
			switch {
			case err != nil:
				w.rollback()
				w.forgetCached()
				finish(batch, err)
			case w.busy:
				w.committed <- batch
			default: // No other job is waiting, so handing the sync to the other goroutine would only add delay.
				finish(batch, w.wal.sync())
			}
			// On a full disk the log starts over at every commit, so that it never needs more room.
			if w.wal.restartDue.Swap(false) || w.reserve.full.Load() {
				_, _ = w.conn.ExecContext(context.Background(), checkpointSQL) // The next checkpoint asks again.
			}
		}
	}
}

func (w *sqliteWriter) syncCommitted() {
	for batch := range w.committed {
		for len(w.committed) > 0 {
			batch = append(batch, <-w.committed...)
		}
		finish(batch, w.wal.sync())
	}
}

func finish(batch []*job, err error) {
	for _, j := range batch {
		if j.err == nil {
			j.err = err
		}
		close(j.done)
	}
}

func (w *sqliteWriter) commitBatch(first *job) ([]*job, error) {
	batch := []*job{first}
	w.reserve.check()
	w.begin()
	start, err := one(w, scanLink, selectHead, 0)
	if err != nil {
		return batch, err
	}
	w.head = start
	for i := 0; i < len(batch); i++ {
		w.runJob(batch[i])
		if w.err != nil {
			//nolint:errorlint // Not wrapped: the other jobs must not take the cause for their own.
			return batch, fmt.Errorf("a transaction of the same batch failed: %v", w.err)
		}
		if len(batch) < maxBatch {
			batch = w.gather(batch)
		}
	}
	if w.head.Seq != start.Seq {
		w.saveHead(w.head)
	}
	w.saveUsedIDs()
	return batch, w.commitOrMakeRoom(batch)
}

// commitOrMakeRoom commits. If the disk is full and the batch ends something, it takes room from the reserve and tries
// again. The checkpoint lets the log start over, so that only the database's own growth uses the reserve up.
func (w *sqliteWriter) commitOrMakeRoom(batch []*job) error {
	written := w.written
	err := w.commit()
	for err != nil && slices.ContainsFunc(batch, func(j *job) bool { return j.ends }) && w.reserve.check() && w.reserve.giveUp() {
		w.rollback()
		_, _ = w.conn.ExecContext(context.Background(), checkpointSQL) // If it lacks room too, the next step may do.
		w.begin()
		w.replay(written)
		err = w.commit()
	}
	return err
}

// gather adds a waiting job to the batch. If there is none, it first lets the
// goroutines that are ready run, as they may bring some: a commit writes each page
// that it touched, so a larger batch costs less for each job.
func (w *sqliteWriter) gather(batch []*job) []*job {
	for range 2 {
		select {
		case next := <-w.jobs:
			return append(batch, next)
		default:
			if w.busy && len(batch) < targetBatch {
				runtime.Gosched()
			}
		}
	}
	return batch
}

// runJob runs one job, and undoes its writes if it fails. It leaves w.err set only if the undoing failed too, which
// fails the whole batch.
func (w *sqliteWriter) runJob(j *job) {
	mark, head := len(w.written), w.head
	records, err := j.fn.callRecovering(w)
	j.err = err
	if err == nil {
		head = w.appendToLane(head, records)
		j.err = w.err
	}
	if j.err != nil {
		w.forgetCached()
		w.undo(mark)
		return
	}
	w.head = head
}

// With one writer, there is nothing to lock.
func (w *sqliteWriter) LockAdmission(bool) {}

func (w *sqliteWriter) TryLockFamilies(roots []string) ([]string, error) { return roots, nil }

func (w *sqliteWriter) close() error {
	close(w.stop)
	w.running.Wait()
	return errors.Join(w.sqliteConn.close(), w.wal.close())
}
