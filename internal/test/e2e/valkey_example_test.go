package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// TestTheValkeyExample runs the tests of a module that can import nothing internal.
func TestTheValkeyExample(t *testing.T) {
	dir := filepath.Join(testenv.Root(), "examples", "valkey")
	main, err := os.ReadFile(filepath.Clean(filepath.Join(dir, "main.go")))
	expect.OK(t, err)
	if !strings.Contains(string(main), docstest.Page("backends/writing.md").Example(t, "cmd.Main")) {
		t.Error("the manual's code is not the example's")
	}
	// Listing the folder makes go test forget a cached result when a file in it changes.
	_, err = os.ReadDir(dir)
	expect.OK(t, err)

	// With the flags of scripts/test, it finds the issuer's packages compiled.
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-timeout=30m", "-v", "-vet=off",
		"-race", "-gcflags=modernc.org/libc=-race=false", "-gcflags=modernc.org/sqlite/lib=-race=false", ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+testenv.Conda(t, "valkey-server=9.1.0")+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: TestConformance") || strings.Contains(string(out), "--- SKIP") {
		t.Fatalf("%v\n%s", err, out)
	}
}
