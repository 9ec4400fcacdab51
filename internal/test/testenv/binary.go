package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// built holds the programs that this process has brought up to date, since even finding one so takes go build a while.
var built sync.Map

// Build compiles a main package of this module, such as "./cmd/issuer", and returns
// the program. It is kept under .tools, where go build finds it up to date.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	// Checkouts may share .tools.
	dir := filepath.Join(Root(), ".tools", "built", strings.ReplaceAll(Root(), "/", "-"))
	expect.OK(t, os.MkdirAll(dir, 0o750))
	program := filepath.Join(dir, filepath.Base(pkg))
	defer lock(t, program).Close()
	if _, done := built.Load(program); done {
		return program
	}
	build := command("go", "build", "-ldflags=-s -w", "-o", program, pkg)
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, out)
	}
	built.Store(program, true)
	return program
}
