package testenv

import (
	"encoding/json"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// GoModule returns the folder of a module that is no dependency of ours, such as "google.golang.org/api@v0.319.0".
func GoModule(t testing.TB, module string) string {
	t.Helper()
	download := command("go", "mod", "download", "-json", module)
	download.Dir = t.TempDir() // In our own module, go would add it to go.sum.
	out, err := download.Output()
	if err != nil {
		Skip(t, "needs the Go module %s: %v\n%s", module, err, out)
	}
	var found struct{ Dir string }
	expect.OK(t, json.Unmarshal(out, &found))
	return found.Dir
}
