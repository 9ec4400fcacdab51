package sqlstore

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

const (
	jobsPerCheckpoint = 1000
	// restartAfter is a length of the log, in pages. At twice that SQLite acts by itself.
	restartAfter = 8000
)

// sqliteLog makes the write-ahead log durable, and keeps it short.
type sqliteLog struct {
	db *sql.DB
	// Closing main drops this process's locks on it, so it outlasts every connection.
	file, main *os.File
	// syncing keeps syncs apart, since only one of two would hear of a failure.
	syncing sync.Mutex
	// lost is set once a sync fails. What is on the disk is then unknown, and a later
	// sync would not say, so nothing more is reported as durable.
	lost       atomic.Pointer[error]
	reportLost chan error

	// jobs counts those synced since the last checkpoint.
	jobs          int
	checkpointDue chan struct{}
	restartDue    atomic.Bool
	running       sync.WaitGroup
}

func openLog(db *sql.DB, path string) (*sqliteLog, error) {
	// SQLite puts the log beside the real file.
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	if err := syncPath(filepath.Dir(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Clean(path+"-wal"), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	main, err := os.OpenFile(filepath.Clean(path), os.O_RDWR, 0)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	l := &sqliteLog{db: db, file: file, main: main, reportLost: make(chan error, 1), checkpointDue: make(chan struct{}, 1)}
	l.running.Go(l.checkpoint)
	return l, nil
}

// syncLogOf makes durable what any process has committed to the store at path.
func syncLogOf(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if err := syncPath(path + "-wal"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// sync makes every commit so far durable. jobs is how many are waiting for that.
func (l *sqliteLog) sync(jobs int) error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.syncFile(l.file)
	if l.jobs += jobs; l.jobs >= jobsPerCheckpoint && len(l.checkpointDue) == 0 {
		l.jobs = 0
		l.checkpointDue <- struct{}{}
	}
	return l.failure()
}

func (l *sqliteLog) syncFile(file *os.File) {
	if err := syncData(file); err != nil {
		err = fmt.Errorf("the disk failed to sync the store; mend it, and restart the issuer: %w", err)
		if l.lost.CompareAndSwap(nil, &err) {
			l.reportLost <- err
		}
	}
}

func (l *sqliteLog) failure() error {
	if lost := l.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

// checkpoint copies the log into the database beside the writer. The log starts again
// only once all of it is copied, which takes the writer, and so holds every request up.
// That is asked for when the least is left.
func (l *sqliteLog) checkpoint() {
	for range l.checkpointDue {
		if l.copyOut() >= restartAfter {
			l.copyOut()
			l.restartDue.Store(true)
		}
	}
}

// copyOut returns the log's length. What it fails to copy is left for the next time.
func (l *sqliteLog) copyOut() (pages int) {
	_ = l.db.QueryRow(copyLog).Scan(new(int), &pages, new(int))
	// SQLite syncs what it has copied only once it has caught up with the writer.
	l.syncFile(l.main)
	return pages
}

const copyLog = `PRAGMA wal_checkpoint(PASSIVE)`

func (l *sqliteLog) close() error {
	close(l.checkpointDue)
	l.running.Wait()
	return errors.Join(l.file.Close(), l.db.Close(), l.main.Close())
}
