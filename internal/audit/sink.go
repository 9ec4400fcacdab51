package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Sink appends lines to a file, and reopens the file when it has been rotated. If a write blocks, the call returns when
// its context ends, and the write goes on in the background. It is not safe for concurrent use.
type Sink struct {
	// path is empty if file was given.
	path string
	file *os.File
	// midLine is true if the last write may have ended in the middle of a line.
	midLine bool
	// writeDone is closed when the last write has returned, and is nil once Wait has seen that.
	writeDone chan struct{}
}

// FileSink appends to a file or a named pipe, which it opens when there is something to write.
func FileSink(path string) *Sink { return &Sink{path: filepath.Clean(path)} }

// OpenFileSink appends to a file that is already open, such as standard output, and never closes it.
func OpenFileSink(file *os.File) *Sink { return &Sink{file: file} }

// Wait returns when no earlier write is blocked.
func (s *Sink) Wait(ctx context.Context) error {
	if s.writeDone == nil {
		return nil
	}
	select {
	case <-s.writeDone:
		s.writeDone = nil
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the sink is blocked: %w", ctx.Err())
	}
}

// Write returns nil once whole lines are on disk, or in the pipe.
func (s *Sink) Write(ctx context.Context, lines []byte) error {
	if err := s.Wait(ctx); err != nil {
		return err
	}
	var err error
	done := make(chan struct{})
	s.writeDone = done
	go func() {
		defer close(done)
		if err = s.write(lines); err != nil {
			s.close()
		}
	}()
	if err := s.Wait(ctx); err != nil {
		return err
	}
	return err
}

func (s *Sink) write(lines []byte) error {
	if err := s.reopen(); err != nil {
		return err
	}
	if s.midLine {
		lines = append([]byte("\n"), lines...)
	}
	n, err := s.file.Write(lines)
	if n > 0 {
		s.midLine = lines[n-1] != '\n'
	}
	if err != nil {
		return err
	}
	info, err := s.file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return s.file.Sync()
}

func (s *Sink) reopen() error {
	if s.path == "" {
		return nil
	}
	if s.file != nil {
		opened, openedErr := s.file.Stat()
		named, namedErr := os.Stat(s.path)
		if errors.Join(openedErr, namedErr) == nil && os.SameFile(opened, named) {
			return nil
		}
		s.close()
	}
	file, err := os.OpenFile(s.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	last := tail(s.path, 1)
	s.file, s.midLine = file, len(last) == 1 && last[0] != '\n'
	return nil
}

func (s *Sink) close() {
	if s.path != "" && s.file != nil {
		_ = s.file.Close() // What counted as written was synced.
		s.file = nil
	}
}

// Close closes the file, unless a write is still blocked on it.
func (s *Sink) Close() {
	if s.writeDone == nil {
		s.close()
	}
}

// tail returns up to the last n bytes of a regular file, or nothing if it cannot be read.
func tail(path string, n int64) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(filepath.Clean(path))
	if err != nil {
		return nil
	}
	defer file.Close()
	last, _ := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-n), n))
	return last
}
