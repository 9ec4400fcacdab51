package harness

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/internal/harness/denial"
)

// limitsFile, in a run's temporary folder, tells the processes inside the run what is hidden and what is writable.
const limitsFile = "limits.json"

func (l *launch) recordLimits(hidden, writable []string) error {
	text, _ := json.Marshal(denial.Limits{Hidden: hidden, Writable: writable}) // Strings always encode.
	return os.WriteFile(filepath.Join(l.dir, limitsFile), text, 0o600)
}

// explainRefusals runs inside a run. It is given a tool call's output and folder, and returns a sentence for each path
// in it that confinement refuses, with the flag that would allow it.
func explainRefusals(output, folder string) []string {
	return denial.Explain(output, folder, sync.OnceValue(func() (limits denial.Limits) {
		// Without the file, a hidden path is explained like any other.
		text, _ := os.ReadFile(inRunFolder(limitsFile))
		_ = json.Unmarshal(text, &limits)
		return limits
	}))
}

// explainFailure prints a general hint if the agent has failed. It cannot know the cause, and a script may read standard
// error. So unless that is a terminal, it speaks only for status 126, by which a shell says that it was denied a program.
func (l *launch) explainFailure(err error) {
	exit, ok := errors.AsType[*ExitError](err)
	if !ok || exit.Err != nil || l.opts.Confine.Off {
		return
	}
	if exit.Status == statusCannotRun || exit.Status < StatusUnrevoked && term.IsTerminal(syscall.Stderr) {
		notice("if a path was denied, allow it with --read PATH or --write PATH, or a hidden one with --expose PATH")
	}
}
