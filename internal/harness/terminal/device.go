package terminal

import (
	"cmp"
	"errors"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// device is the person's terminal, or our side of the agent's. Its reads happen in the background, one at a time.
type device struct {
	*os.File
	// fd is kept because File.Fd would make reads block beyond their deadline.
	fd      int
	reading bool
	results chan readResult
	buffer  [32 << 10]byte
}

type readResult struct {
	data string
	err  error
}

// newDevice takes fd over.
func newDevice(fd int, name string) (*device, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &device{File: os.NewFile(uintptr(fd), name), fd: fd, results: make(chan readResult, 1)}, nil //nolint:gosec // It is not negative.
}

// openPty returns both sides of a new pseudo-terminal, which has the settings of the terminal like.
func openPty(like *device) (ours *device, agents *os.File, err error) {
	settings, err := term.GetState(like.fd)
	if err != nil {
		return nil, nil, err
	}
	master, agents, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer master.Close()
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		ours, err = newDevice(fd, master.Name())
	}
	if err != nil {
		return nil, nil, errors.Join(err, agents.Close())
	}
	if err := term.Restore(int(agents.Fd()), settings); err != nil { //nolint:gosec // A descriptor fits an int.
		return nil, nil, errors.Join(err, agents.Close(), ours.Close())
	}
	return ours, agents, nil
}

// read starts a read unless one is under way. Whoever receives its result must clear reading.
func (d *device) read() <-chan readResult {
	if !d.reading {
		d.reading = true
		go func() {
			n, err := d.Read(d.buffer[:])
			d.results <- readResult{string(d.buffer[:n]), err}
		}()
	}
	return d.results
}

// stopReading ends the read that is under way, and returns what it got.
func (d *device) stopReading() string {
	if !d.reading || d.SetReadDeadline(time.Now()) != nil {
		return ""
	}
	result := <-d.results
	d.reading = false
	_ = d.SetReadDeadline(time.Time{}) // It has just worked.
	return result.data
}

// drain returns what can be read without waiting. It stops well past what a pty holds, since a writer may go on.
func (d *device) drain() string {
	data, buffer := d.stopReading(), make([]byte, len(d.buffer))
	for len(data) < 256<<10 {
		n, _ := unix.Read(d.fd, buffer) // An error means that there is no more.
		if n <= 0 {
			break
		}
		data += string(buffer[:n])
	}
	return data
}

// window returns the terminal's size, or zeros if it has none.
func (d *device) window() unix.Winsize {
	if window, err := unix.IoctlGetWinsize(d.fd, unix.TIOCGWINSZ); err == nil {
		return *window
	}
	return unix.Winsize{}
}

func (d *device) size() size {
	window := d.window()
	return size{int(cmp.Or(window.Col, 80)), int(cmp.Or(window.Row, 24))}
}

// InForeground reports whether fd is this process's controlling terminal, with this process in its foreground.
func InForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
