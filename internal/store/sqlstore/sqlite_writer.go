package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/jitissuer/jit-issuer/internal/audit"
)

// maxBatch bounds how long the first transaction of a batch waits for the last.
const maxBatch = 128

var errClosed = errors.New("the store is closed")

// sqliteWriter is group commit. One goroutine runs the waiting transactions in
// turn, each under a savepoint, and makes them all durable with one sync. Nobody
// hears a result before that sync.
type sqliteWriter struct {
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	// err is the first failure of a statement since the last savepoint.
	err error

	jobs    chan *job
	stop    chan struct{}
	stopped chan struct{}
}

type job struct {
	fn   func(writer) ([]auditRow, error)
	err  error
	done chan struct{}
}

func startSQLiteWriter(db *sql.DB) (*sqliteWriter, error) {
	conn, err := db.Conn(context.Background())
	if err != nil {
		return nil, err
	}
	w := &sqliteWriter{
		db: db, conn: conn, statements: map[string]*sql.Stmt{},
		jobs: make(chan *job), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	go w.run()
	return w, nil
}

// submit gives up only while the job has not started, so its result is never unknown.
func (w *sqliteWriter) submit(ctx context.Context, fn func(writer) ([]auditRow, error)) error {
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
	defer close(w.stopped)
	for {
		select {
		case <-w.stop:
			return
		case first := <-w.jobs:
			batch, err := w.commitBatch(first)
			if err != nil {
				w.err = nil
				w.exec(`ROLLBACK`) // SQLite may have done so already.
			}
			w.err = nil
			for _, j := range batch {
				if err != nil {
					j.err = err
				}
				close(j.done)
			}
		}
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
			return batch, errors.Join(batch[i].err, w.err)
		}
		if len(batch) < maxBatch {
			select {
			case next := <-w.jobs:
				batch = append(batch, next)
			default:
			}
		}
	}
	if head.Seq != start {
		w.exec(`UPDATE audit_lanes SET seq = ?, hash = ? WHERE lane = 0`, head.Seq, head.Hash)
	}
	w.exec(`COMMIT`)
	return batch, w.err
}

// runJob returns the chain's new head. It leaves w.err set only if the job could
// not be undone by itself, which loses the batch.
func (w *sqliteWriter) runJob(j *job, head audit.Link) audit.Link {
	w.exec(`SAVEPOINT job`)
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
	if j.err != nil {
		next, w.err = head, nil
		w.exec(`ROLLBACK TO job`)
	}
	w.exec(`RELEASE job`)
	return next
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
	<-w.stopped
	var err error
	for _, statement := range w.statements {
		if statement != nil {
			err = errors.Join(err, statement.Close())
		}
	}
	return errors.Join(err, w.conn.Close(), w.db.Close())
}
