package check

import (
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestAToolMapThatWouldStopEveryLoginsRunIsFatal(t *testing.T) {
	site := servertest.New(t, servertest.Options{YAML: servertest.Mail + "login: {provider: corp, client_id: cli}\n"})
	cfg, err := site.Load()
	expect.OK(t, err)
	want := func(level Level, text string) {
		t.Helper()
		results := slices.DeleteFunc(Run(t.Context(), cfg, true), func(r Result) bool { return r.Part != "tool map" })
		if len(results) != 1 || results[0].Level != level || !strings.Contains(results[0].Message, text) {
			t.Errorf("got %v, want one that is %s and says %q", results, level, text)
		}
	}
	want(Skipped, "there is no")
	site.Write(t, "tools.yaml", "tools: {curl: {action: thread.read, lease: week}}")
	want(Fatal, "write command or turn")
	site.Write(t, "tools.yaml", "tools: {curl: {action: thread.read}}")
	want(OK, "tools.yaml")
}
