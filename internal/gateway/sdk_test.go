package gateway_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/cli/openapi"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// importInto runs the real `issuer import openapi` in a site's folder.
func importInto(t *testing.T, site *servertest.Site, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Build(t, "./cmd/issuer"), append([]string{"import", "openapi"}, args...)...) //nolint:gosec // The program under test.
	cmd.Dir, cmd.Env = site.Dir, []string{"HOME=" + site.Dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("import %s: %v\n%s", args, err, out)
	}
}

// importsEverything checks that the action of each operation in a real description loads.
func importsEverything(t *testing.T, file string, atLeast int) {
	t.Helper()
	description, err := openapi.Read(file)
	expect.OK(t, err)
	site := servertest.New(t, servertest.Options{YAML: inbox})
	cfg, err := site.Load()
	expect.OK(t, err)
	text, err := os.ReadFile(site.ConfigPath)
	expect.OK(t, err)
	text = append(text, "actions:\n"...)
	for i, op := range description.Operations {
		plan, err := description.Plan(cfg, openapi.Options{Backend: "inbox", Picks: []string{fmt.Sprintf("a%d=%s", i, op.Request())}})
		if err != nil {
			t.Error(err)
		}
		text = append(text, plan.Actions...)
	}
	site.Write(t, "issuer.yaml", string(text))
	cfg, err = site.Load()
	if err != nil || len(cfg.Actions) < atLeast {
		t.Fatalf("of %d operations: %v", len(description.Operations), err)
	}
	t.Logf("%d operations load", len(cfg.Actions))
}

func TestALeaseOfTheFirstReleaseMeansWhatItDid(t *testing.T) {
	t.Parallel()
	u := startUpstream(t, nil)
	site := servertest.New(t, options(u.URL, inbox+`actions:
  - {name: edit, backend: inbox, args: [{name: repo, type: repo}], grant: {method: PUT, path: "/{repo}", body: {a: 1}, free: [path, query.q], max_uses: 2}}
`))
	old := exec.CommandContext(t.Context(), testenv.BuildCommit(t, "f4fca44"), "serve", "--config", site.ConfigPath) //nolint:gosec // The program under test.
	old.Env = []string{"HOME=" + filepath.Dir(site.ConfigPath)}
	expect.OK(t, old.Start())
	testenv.Eventually(t, "the old issuer", func() error {
		reply, err := plain.Get(site.URL + "/healthz")
		if err == nil {
			err = reply.Body.Close()
		}
		return err
	})
	_, turn := site.Turn(t, nil)
	lease := acquire(t, turn, "edit", client.Args{"repo": "Acme/API"})
	tries := func() {
		for _, line := range []string{"PUT /Acme/API", "PUT /acme%2Fapi", "PUT /acme/api/a%2Fb", "PUT /acme/api/a%23", "PUT /acme/api?q=1&q=2", "PUT /acme/api?gateway_link=x"} {
			send(t, lease, line, `{"a":1}`).is(t, 403, "outside_grant")
		}
		send(t, lease, "PUT /acme/api", `{"a":1,"b":null}`).is(t, 403, "outside_grant")
		send(t, lease, "PUT /acme/api/x+y?q=1", `{"a":1}`).is(t, 200, "")
	}
	tries()
	plain.CloseIdleConnections()
	expect.OK(t, old.Process.Signal(syscall.SIGTERM))
	expect.OK(t, old.Wait())
	site.Start(t)
	tries()
	send(t, lease, "PUT /acme/api", `{"a":1}`).is(t, 403, "budget_spent")
	if got := u.take(); len(got) != 2 || fmt.Sprint(got[0]) != fmt.Sprint(got[1]) || !strings.Contains(got[0].line, "x%2By") {
		t.Errorf("the upstream got %v", got)
	}
}
