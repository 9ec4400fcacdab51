package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// These gaps apply only on older kernels.
func TestAGapThatExposesTheTerminalIsNamed(t *testing.T) {
	defer func(original *os.File) { os.Stderr = original }(os.Stderr)
	for gap, named := range map[string]bool{"files": true, "sockets": true, "links": false} {
		file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
		expect.OK(t, err)
		os.Stderr = file
		expect.OK(t, new(launch).guardTerminal(&confine.Plan{Gaps: []confine.Gap{{Name: gap}}}))
		expect.OK(t, file.Close())
		text, err := os.ReadFile(file.Name())
		expect.OK(t, err)
		if strings.Contains(string(text), `"`+gap+`" is accepted, so the agent could reach this terminal`) != named {
			t.Errorf("with the gap %s: %q", gap, text)
		}
	}
}
