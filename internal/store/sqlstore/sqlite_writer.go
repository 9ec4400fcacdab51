package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/jitissuer/jit-issuer/internal/audit"
)

// maxBatch bounds how long the first transaction of a batch waits for the last.
const maxBatch = 128

// jobsPerCheckpoint is well below what fills the log to wal_autocheckpoint.
const jobsPerCheckpoint = 600

var errClosed = errors.New("the store is closed")

// sqliteWriter is group commit. One goroutine runs the waiting transactions in
// turn, each under a savepoint, and commits them as one. Another syncs the
// write-ahead log, while the first goes on to the next batch. Nobody hears a result
// before the sync, so this is as durable as synchronous=FULL. A reader, though, may
// see a commit a moment before it is durable.
type sqliteWriter struct {
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	// err is the first failure of a statement since the last savepoint.
	err error
	// busy is true if the last batch had more than one job.
	busy bool
	// large is true while a job runs without its savepoint.
	large bool
	sqliteMemory

	wal *os.File
	// syncing keeps syncs apart, since only one of two would hear of a failure.
	syncing sync.Mutex
	// lost is set once a sync fails. What is on the disk is then unknown, and a later
	// sync would not say, so nothing more is reported as durable.
	lost       atomic.Pointer[error]
	reportLost chan error

	jobs      chan *job
	committed chan []*job
	stop      chan struct{}
	running   sync.WaitGroup
}

type job struct {
	fn   func(writer) ([]auditRow, error)
	err  error
	done chan struct{}
}

func startSQLiteWriter(db *sql.DB, path string) (*sqliteWriter, error) {
	conn, err := db.Conn(context.Background())
	if err != nil {
		return nil, err
	}
	w := &sqliteWriter{
		db: db, conn: conn, statements: map[string]*sql.Stmt{},
		jobs: make(chan *job), committed: make(chan []*job, 16), stop: make(chan struct{}), reportLost: make(chan error, 1),
	}
	// The log exists from the first read until this connection closes.
	if err = w.loadUsed(); err == nil {
		w.wal, err = openLog(path)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	w.running.Go(w.run)
	w.running.Go(w.syncLog)
	return w, nil
}

func openLog(path string) (*os.File, error) {
	// SQLite puts the log beside the real file.
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Clean(path+"-wal"), os.O_RDWR, 0)
}

// submit gives up only while the job has not started, so its result is never unknown.
func (w *sqliteWriter) submit(ctx context.Context, fn func(writer) ([]auditRow, error)) error {
	if lost := w.lost.Load(); lost != nil {
		return *lost
	}
	j := &job{fn: fn, done: make(chan struct{})}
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
			switch w.err, w.busy = nil, len(batch) > 1; {
			case err != nil:
				w.exec(`ROLLBACK`) // SQLite may have done so already.
				w.err, w.roots = nil, nil
				finish(batch, err)
			case w.busy:
				w.committed <- batch
			default: // With nothing to overlap, handing over would only add its delay.
				w.sync(batch)
			}
		}
	}
}

func (w *sqliteWriter) syncLog() {
	due, jobs := make(chan struct{}, 1), 0
	defer close(due)
	w.running.Go(func() { w.checkpoint(due) })
	for batch := range w.committed {
		for len(w.committed) > 0 {
			batch = append(batch, <-w.committed...)
		}
		w.sync(batch)
		if jobs += len(batch); jobs >= jobsPerCheckpoint && len(due) == 0 {
			jobs = 0
			due <- struct{}{}
		}
	}
}

func (w *sqliteWriter) sync(batch []*job) {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	if err := syncData(w.wal); err != nil {
		err = fmt.Errorf("the disk failed to sync the store; mend it, and restart the issuer: %w", err)
		if w.lost.CompareAndSwap(nil, &err) {
			w.reportLost <- err
		}
	}
	var err error
	if lost := w.lost.Load(); lost != nil {
		err = *lost
	}
	finish(batch, err)
}

// checkpoint copies the log into the database beside the writer, so that little is
// left for the writer's own checkpoint, which every request waits for.
func (w *sqliteWriter) checkpoint(due <-chan struct{}) {
	for range due {
		_, _ = w.db.Exec(`PRAGMA wal_checkpoint(PASSIVE)`) // What it leaves undone, the writer's does.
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
	w.exec(`BEGIN IMMEDIATE`)
	var head audit.Link
	err := w.query(`SELECT seq, hash FROM audit_lanes WHERE lane = 0`, nil, func(row scanner) error { return row.Scan(&head.Seq, &head.Hash) })
	if err != nil {
		return batch, err
	}
	start := head.Seq
	for i := 0; i < len(batch); i++ {
		if head = w.runJob(batch[i], head); w.err != nil {
			return batch, fmt.Errorf("a transaction of the same batch failed: %v", w.err) //nolint:errorlint // Its cause is not the others'.
		}
		if len(batch) < maxBatch {
			batch = w.gather(batch)
		}
	}
	if head.Seq != start {
		w.exec(`UPDATE audit_lanes SET seq = ?, hash = ? WHERE lane = 0`, head.Seq, head.Hash)
	}
	w.storeUsed()
	w.exec(`COMMIT`)
	return batch, w.err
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
			if w.busy {
				runtime.Gosched()
			}
		}
	}
	return batch
}

// runJob returns the chain's new head. It leaves w.err set only if the job could
// not be undone by itself, which loses the batch.
func (w *sqliteWriter) runJob(j *job, head audit.Link) audit.Link {
	w.exec(`SAVEPOINT job`)
	w.large = false
	records, err := w.call(j)
	next := head
	for i := 0; i < len(records) && err == nil; i++ {
		next = next.Next(records[i].body)
		w.exec(`INSERT INTO audit (lane, seq, hash, `+auditColumns+`) VALUES (0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			append([]any{next.Seq, next.Hash}, records[i].values()...)...)
	}
	if j.err = err; err == nil {
		j.err = w.err
	}
	if w.large {
		w.err = j.err
		return next
	}
	if j.err != nil {
		next, w.err, w.roots = head, nil, nil
		w.exec(`ROLLBACK TO job`)
	}
	w.exec(`RELEASE job`)
	return next
}

// lockAdmission has nothing to lock. But its exclusive holder may end every session,
// and under a savepoint each statement costs more than the one before. So that job
// gives its savepoint up, and takes the batch with it if it fails.
func (w *sqliteWriter) lockAdmission(exclusive bool) {
	if exclusive && !w.large {
		w.large = true
		w.exec(`RELEASE job`)
	}
}

// call keeps one request's panic from taking down the server, and every revocation with it.
func (w *sqliteWriter) call(j *job) (records []auditRow, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic in a transaction: %v\n%s", p, debug.Stack())
		}
	}()
	return j.fn(w)
}

func (w *sqliteWriter) prepared(sql string) *sql.Stmt {
	if w.err == nil && w.statements[sql] == nil {
		w.statements[sql], w.err = w.conn.PrepareContext(context.Background(), sql)
	}
	return w.statements[sql]
}

func (w *sqliteWriter) exec(sql string, args ...any) { _, _ = w.count(sql, args...) } // w.err keeps the error.

func (w *sqliteWriter) count(sql string, args ...any) (int64, error) {
	statement := w.prepared(sql)
	if w.err != nil {
		return 0, w.err
	}
	result, err := statement.Exec(args...)
	if w.err = err; err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (w *sqliteWriter) query(sql string, args []any, each func(scanner) error) error {
	statement := w.prepared(sql)
	if w.err != nil {
		return w.err
	}
	rows, err := statement.Query(args...)
	if w.err = err; err == nil {
		w.err = eachRow(rows, each)
	}
	return w.err
}

func (w *sqliteWriter) close() error {
	close(w.stop)
	w.running.Wait()
	var err error
	for _, statement := range w.statements {
		if statement != nil {
			err = errors.Join(err, statement.Close())
		}
	}
	return errors.Join(err, w.wal.Close(), w.conn.Close(), w.db.Close())
}
