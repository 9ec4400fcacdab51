// Command testreport turns the output of go test -json back into that of go test. It adds what go test shows only
// with -v: the skipped tests with their reasons, and the tests that hang or never finish. It ends with how each
// failure began, since that is far from the end of a long run.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"
)

// patience is how long go test may be silent before the running tests are shown.
const patience = 3 * time.Minute

// recapLines is how much of a failed test's output is repeated at the end.
const recapLines = 20

func main() {
	r := report{out: os.Stdout, ci: os.Getenv("CI") != ""}
	flag.BoolVar(&r.verbose, "v", false, "show the output of every test")
	flag.BoolVar(&r.short, "short", false, "count the skipped tests instead of listing them")
	flag.Parse()
	signal.Ignore(os.Interrupt) // Ctrl-C ends go test, and the report then says what was running.
	if !r.run(os.Stdin) {
		os.Exit(1)
	}
}

type event struct{ Action, Package, Test, Output string }

// test is one that has not finished.
type test struct {
	output []string
	// paused is true while it waits for its turn to run in parallel.
	paused bool
}

type report struct {
	out                io.Writer
	verbose, short, ci bool

	failed bool
	recap  strings.Builder
	// Both are keyed by a test's package and name. skipped holds the reasons.
	unfinished map[string]*test
	skipped    map[string]string
}

// run returns whether the tests passed. In CI, a skip is a failure.
func (r *report) run(in io.Reader) bool {
	r.unfinished, r.skipped = map[string]*test{}, map[string]string{}
	events := make(chan event)
	go decode(in, events)
	for {
		select {
		case <-time.After(patience):
			r.showUnfinished("STILL RUNNING", "")
		case e, more := <-events:
			if !more {
				return r.finish()
			}
			r.add(e)
		}
	}
}

// decode sends an event for each line. One that is not JSON becomes output.
func decode(in io.Reader, events chan<- event) {
	defer close(events)
	for lines := bufio.NewReader(in); ; {
		line, err := lines.ReadString('\n')
		if line == "" && err != nil {
			return
		}
		var e event
		if json.Unmarshal([]byte(line), &e) != nil {
			e = event{Output: line}
		}
		events <- e
	}
}

func (r *report) add(e event) {
	r.failed = r.failed || e.Action == "fail" || e.Action == "build-fail"
	ofTest := e.Test != "" && !strings.HasPrefix(e.Test, "Benchmark")
	if r.verbose || !ofTest && e.Output != "PASS\n" {
		fmt.Fprint(r.out, e.Output)
	}
	name := e.Package + " " + e.Test
	switch {
	case ofTest:
		r.follow(name, e)
	case e.Test == "" && e.Action == "fail":
		// After a crash or a timeout, the cause is with a test that never finished.
		r.showUnfinished("UNFINISHED", name)
		maps.DeleteFunc(r.unfinished, func(other string, _ *test) bool { return strings.HasPrefix(other, name) })
	}
}

// follow holds a test's output back until its outcome is known.
func (r *report) follow(name string, e event) {
	t := r.unfinished[name]
	if t == nil {
		t = &test{}
		r.unfinished[name] = t
	}
	switch e.Action {
	case "pause", "cont":
		t.paused = e.Action == "pause"
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") && !strings.Contains(e.Output, "--- SKIP") {
			t.output = append(t.output, e.Output)
		}
	case "fail":
		fmt.Fprintf(&r.recap, "--- FAIL: %s\n", name)
		for _, line := range t.output[:min(len(t.output), recapLines)] {
			if !strings.Contains(line, "--- FAIL") {
				r.recap.WriteString(line)
			}
		}
		r.showOutput(t)
		delete(r.unfinished, name)
	case "skip":
		r.skipped[name] = strings.Join(t.output, "")
		delete(r.unfinished, name)
	case "pass":
		delete(r.unfinished, name)
	}
}

func (r *report) showOutput(t *test) {
	if !r.verbose {
		fmt.Fprint(r.out, strings.Join(t.output, ""))
	}
	t.output = nil
}

// showUnfinished names the running tests that have the prefix, with what they have printed.
func (r *report) showUnfinished(label, prefix string) {
	for _, name := range slices.Sorted(maps.Keys(r.unfinished)) {
		// A timeout's panic goes to the test that printed last, which may have paused.
		if t := r.unfinished[name]; strings.HasPrefix(name, prefix) && (!t.paused || t.output != nil) {
			fmt.Fprintf(r.out, "--- %s: %s\n", label, name)
			r.showOutput(t)
		}
	}
}

func (r *report) finish() (passed bool) {
	r.showUnfinished("UNFINISHED", "")
	switch {
	case r.short:
		fmt.Fprintf(r.out, "\nLeft out: the race detector, the slow packages, and %d tests that need a server or another program.\n", len(r.skipped))
	case len(r.skipped) == 0:
		fmt.Fprintln(r.out, "\nNothing was skipped.")
	default:
		fmt.Fprintln(r.out, "\nSkipped, and how to enable each:")
		for _, name := range slices.Sorted(maps.Keys(r.skipped)) {
			fmt.Fprintf(r.out, "  %s\n%s", name, r.skipped[name])
		}
	}
	if r.recap.Len() > 0 {
		fmt.Fprint(r.out, "\nFailed, and the first lines of each:\n", r.recap.String())
	}
	if r.ci && len(r.skipped) > 0 {
		fmt.Fprintln(r.out, "FAIL: nothing may be skipped in CI")
		return false
	}
	return !r.failed && len(r.unfinished) == 0
}
