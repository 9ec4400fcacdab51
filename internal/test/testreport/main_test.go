package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const sample = `package sample

import (
	"os"
	"testing"
	"time"
)

func TestPass(t *testing.T)  { t.Log("chatter") }
func TestSkip(t *testing.T)  { t.Run("vault", func(t *testing.T) { t.Skip("install vault") }) }
func TestFail(t *testing.T)  { t.Error("two is not three") }
func TestCrash(t *testing.T) { t.Log("last words"); os.Exit(2) }
func TestHang(t *testing.T)  { time.Sleep(time.Hour) }
`

func TestReportOfARealRun(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"go.mod": "module sample\ngo 1.26\n", "sample_test.go": sample} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		run        string
		ci, passes bool
		want       string
	}{
		{"Pass", true, true, "Nothing was skipped."},
		{"Pass|Skip", false, true, "sample TestSkip/vault\n    sample_test.go:10: install vault"},
		{"Pass|Skip", true, false, "nothing may be skipped in CI"},
		{"Pass|Fail", false, false, "two is not three\n--- FAIL: TestFail"},
		{"Pass|Fail", false, false, "first lines of each:\n--- FAIL: sample TestFail\n    sample_test.go:11: two is not three"},
		{"Pass|Crash", false, false, "last words"},
		{"Hang", false, false, "--- UNFINISHED: sample TestHang\n"},
	} {
		cmd := exec.Command("go", "test", "-json", "-vet=off", "-run", c.run) //nolint:gosec // The table's own patterns.
		if c.run == "Hang" {
			cmd.Args = append(cmd.Args, "-timeout=1s")
		}
		cmd.Dir = dir
		events, _ := cmd.Output() // Some are meant to fail.
		var out strings.Builder
		passes := (&report{out: &out, ci: c.ci}).run(bytes.NewReader(events))
		if passes != c.passes || !strings.Contains(out.String(), c.want) || strings.Contains(out.String(), "chatter") {
			t.Errorf("%+v gave %v:\n%s", c, passes, &out)
		}
	}
}

func TestASilentOrInterruptedRunNamesWhatIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, goTest := io.Pipe()
		go func() {
			defer goTest.Close()
			fmt.Fprint(goTest, `{"Action": "pause", "Package": "p", "Test": "TestWaits"}
				{"Action": "pass", "Package": "p", "Test": "TestPasses"}
				{"Action": "output", "Package": "p", "Test": "TestHangs", "Output": "so far\n"}`+"\n")
			time.Sleep(patience + time.Second)
		}()
		var out strings.Builder
		const want = "--- STILL RUNNING: p TestHangs\nso far\n--- UNFINISHED: p TestHangs\n\n"
		if passes := (&report{out: &out}).run(in); passes || !strings.HasPrefix(out.String(), want) {
			t.Errorf("it gave %v:\n%s", passes, &out)
		}
	})
}

func TestAShortRunCountsItsSkips(t *testing.T) {
	for _, ci := range []bool{false, true} {
		var out strings.Builder
		passes := (&report{out: &out, short: true, ci: ci}).run(strings.NewReader(`{"Action": "skip", "Package": "p", "Test": "TestVault"}`))
		if passes == ci || !strings.Contains(out.String(), "and 1 tests") || strings.Contains(out.String(), "TestVault") {
			t.Errorf("with ci %v, it gave %v:\n%s", ci, passes, &out)
		}
	}
}
