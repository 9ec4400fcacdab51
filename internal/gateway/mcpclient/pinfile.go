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
	errNotPinned        = errors.New("it has not been reviewed; run: issuer review")
	errChanged          = errors.New("it has changed since it was reviewed; run: issuer review")
	errNoLongerReadOnly = errors.New("it no longer says that it only reads; reload or restart the issuer")
	errGone             = errors.New("the server no longer offers it; run: issuer review")
)

// pinned is the content of the file of pins at one time.
type pinned struct {
	set pins.Set
	// readOnly says whether each tool's latest pin had readOnlyHint. stoppedReadOnlyAt has the time at which a tool's
	// pin lost that hint, if it did while this process ran.
	readOnly          map[string]bool
	stoppedReadOnlyAt map[string]time.Time
}

// next returns the pins that follow p, from a file that was written at that time.
func (p *pinned) next(set pins.Set, written time.Time) *pinned {
	next := &pinned{set: set, readOnly: map[string]bool{}, stoppedReadOnlyAt: map[string]time.Time{}}
	maps.Copy(next.readOnly, p.readOnly)
	maps.Copy(next.stoppedReadOnlyAt, p.stoppedReadOnlyAt)
	for name, definition := range set {
		next.readOnly[name], _ = pins.Hints(definition)
		if next.readOnly[name] {
			delete(next.stoppedReadOnlyAt, name)
		} else if p.readOnly[name] {
			next.stoppedReadOnlyAt[name] = written
		}
	}
	return next
}

// compare returns why a tool must not be called on a server whose current tools are now, or nil if it may be.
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

// pinFile reads the file of pins again when it changes, and remembers which tools the server last listed differently.
type pinFile struct {
	file setting.File
	log  *slog.Logger

	mu      sync.Mutex
	current *pinned
	// read is the file as it was when current was read from it, and nil if there was none.
	read os.FileInfo
	// differing holds the names of the tools that are new, changed or gone, in order. It is replaced, never changed.
	differing []string
	// listedAt is when the server last listed its tools, or was asked to.
	listedAt time.Time
}

func openPinFile(file setting.File, log *slog.Logger) (*pinFile, error) {
	f := &pinFile{file: file, log: log}
	f.read, _ = os.Stat(string(file)) // Read reports what matters.
	set, err := pins.Read(file)
	f.current = new(pinned).next(set, time.Time{})
	return f, err
}

// state returns the pins as the file has them now, and the tools that were seen to differ from those.
func (f *pinFile) state() (_ *pinned, differing []string) {
	info, _ := os.Stat(string(f.file)) // A file that cannot be seen pins nothing.
	f.mu.Lock()
	defer f.mu.Unlock()
	unchanged := os.SameFile(info, f.read) && info.ModTime().Equal(f.read.ModTime()) && info.Size() == f.read.Size()
	if unchanged || info == nil && f.read == nil {
		return f.current, f.differing
	}
	set, err := pins.Read(f.file)
	if err != nil {
		f.log.Error("cannot read the pins, so all the server's tools are hidden", "error", err)
	}
	// A tool whose pin is new may match again. Its next call finds out.
	old := f.current.set
	f.differing = slices.DeleteFunc(slices.Clone(f.differing), func(name string) bool { return !bytes.Equal(old[name], set[name]) })
	var written time.Time
	if info != nil {
		written = info.ModTime()
	}
	f.current, f.read = f.current.next(set, written), info
	return f.current, f.differing
}

// recordListing takes note of what the server lists, and tells the operator of each difference once.
func (f *pinFile) recordListing(listed pins.Set, now time.Time) {
	current, _ := f.state()
	differing := current.set.Differences(listed)
	f.mu.Lock()
	defer f.mu.Unlock()
	fresh := slices.DeleteFunc(slices.Clone(differing), func(name string) bool {
		_, known := slices.BinarySearch(f.differing, name)
		return known
	})
	if len(fresh) > 0 {
		// This is logged as an error because an embedded issuer shows no lower level.
		f.log.Error("tools are new, changed or gone, and are hidden until you run: issuer review",
			"tools", fmt.Sprintf("%+.60q", fresh[:min(len(fresh), 20)]))
	}
	if f.current == current {
		f.differing, f.listedAt = differing, now
	}
}

// claimRelisting reports whether the caller should ask the server for its tools. It is true once in each period.
func (f *pinFile) claimRelisting(now time.Time, every time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now.Sub(f.listedAt) < every {
		return false
	}
	f.listedAt = now
	return true
}
