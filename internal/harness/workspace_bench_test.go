package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// BenchmarkWorkspace measures the step, and the planning of its grants, with this machine's home and PATH.
func BenchmarkWorkspace(b *testing.B) {
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	for b.Loop() {
		l := &launch{opts: &RunOptions{URL: "unused"}, dir: b.TempDir(), env: scrubbedEnv(nil), broker: &broker.Broker{}, cmd: exec.Command("sh")}
		l.opts.Confine.AcceptGaps = []string{"sockets"}
		expect.OK(b, os.Mkdir(filepath.Join(l.dir, tempDir), 0o700))
		expect.OK(b, l.setUpWorkspace())
		_, err := l.opts.Confine.prepare(l.policy)
		expect.OK(b, err)
	}
}
