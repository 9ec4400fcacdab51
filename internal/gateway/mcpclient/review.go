package mcpclient

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

var (
	errNotPinned = errors.New("it has not been reviewed; run: issuer review")
	errChanged   = errors.New("it has changed since it was reviewed; run: issuer review")
	errExRead    = errors.New("it no longer says that it only reads; reload or restart the issuer")
	errGone      = errors.New("the server no longer offers it; run: issuer review")
)

// pinned is the content of the file of pins at one time.
type pinned struct {
	set pins.Set
	// reads holds the tools that said that they only read when they last had a pin, and exReads when each of the
	// others stopped saying so while this process ran.
	reads   map[string]bool
	exReads map[string]time.Time
}

// next returns the pins that follow p, from a file that was written at that time.
func (p *pinned) next(set pins.Set, written time.Time) *pinned {
	next := &pinned{set: set, reads: map[string]bool{}, exReads: map[string]time.Time{}}
	maps.Copy(next.reads, p.reads)
	maps.Copy(next.exReads, p.exReads)
	for name, definition := range set {
		next.reads[name], _ = pins.Hints(definition)
		if next.reads[name] {
			delete(next.exReads, name)
		} else if p.reads[name] {
			next.exReads[name] = written
		}
	}
	return next
}

// compare returns why a server that lists now must not be asked to run a tool, or nil.
func (p *pinned) compare(name string, now pins.Set) error {
	switch {
	case p.set[name] == nil:
		return errNotPinned
	case now[name] == nil:
		return errGone
	case !bytes.Equal(p.set[name], now[name]):
		return errChanged
	}
	return nil
}

// review follows the file of pins, and remembers which tools the server last listed otherwise.
type review struct {
	file setting.File
	log  *slog.Logger

	mu      sync.Mutex
	current *pinned
	// read is the file as it was when current was read from it, and nil if there was none.
	read os.FileInfo
	// differing holds the names of the tools that are new, changed or gone, in order. It is replaced, never changed.
	differing []string
	// looked is when the server last listed its tools, or was asked to.
	looked time.Time
}

func openReview(file setting.File, log *slog.Logger) (*review, error) {
	r := &review{file: file, log: log}
	r.read, _ = os.Stat(string(file)) // Read reports what matters.
	set, err := pins.Read(file)
	r.current = new(pinned).next(set, time.Time{})
	return r, err
}

// state returns the pins as the file has them now, and the tools that were seen to differ from those.
func (r *review) state() (_ *pinned, differing []string) {
	info, _ := os.Stat(string(r.file)) // A file that cannot be seen pins nothing.
	r.mu.Lock()
	defer r.mu.Unlock()
	if info == nil && r.read == nil || os.SameFile(info, r.read) && info.ModTime().Equal(r.read.ModTime()) && info.Size() == r.read.Size() {
		return r.current, r.differing
	}
	set, err := pins.Read(r.file)
	if err != nil {
		r.log.Error("cannot read the pins, so all the server's tools are hidden", "error", err)
	}
	// A tool whose pin is new may match again. Its next call finds out.
	old := r.current.set
	r.differing = slices.DeleteFunc(slices.Clone(r.differing), func(name string) bool { return !bytes.Equal(old[name], set[name]) })
	var written time.Time
	if info != nil {
		written = info.ModTime()
	}
	r.current, r.read = r.current.next(set, written), info
	return r.current, r.differing
}

// saw takes note of what the server lists, and tells the operator of each difference once.
func (r *review) saw(listed pins.Set, now time.Time) {
	current, _ := r.state()
	differing := current.set.Differences(listed)
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := slices.DeleteFunc(slices.Clone(differing), func(name string) bool {
		_, known := slices.BinarySearch(r.differing, name)
		return known
	})
	if len(fresh) > 0 {
		// An embedded issuer shows only errors.
		r.log.Error("tools are new, changed or gone, and are hidden until you run: issuer review", "tools", fmt.Sprintf("%+.60q", fresh[:min(len(fresh), 20)]))
	}
	if r.current == current {
		r.differing, r.looked = differing, now
	}
}

// claimLook reports whether the caller should ask the server for its tools, which nobody has done for that long.
func (r *review) claimLook(now time.Time, every time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.looked) < every {
		return false
	}
	r.looked = now
	return true
}
