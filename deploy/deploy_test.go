package deploy

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path) //nolint:gosec // The test's own files.
	expect.OK(t, err)
	return string(text)
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600)) //nolint:gosec // The test's own files.
	return path
}

func command(program string, args ...string) *exec.Cmd {
	return exec.Command(program, args...) //nolint:gosec // Tests name their own tools.
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func debianTool(t *testing.T, program, pkg string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		testenv.Skip(t, "needs %s on PATH: on Debian, install %s", program, pkg)
	}
	return path
}

const (
	operations = docstest.Page("operating/operations.md")
	guide      = docstest.Page("guides/kubernetes.md")
)

func TestAlertRules(t *testing.T) {
	promtool := debianTool(t, "promtool", "prometheus")
	run(t, command(promtool, "check", "rules", "prometheus/alerts.yml"))
	run(t, command(promtool, "test", "rules", "prometheus/alerts_test.yml"))
}

func TestMetricsAndAlertsMatchTheDocs(t *testing.T) {
	site := servertest.Start(t, servertest.Options{})
	site.Turn(t, nil)
	var served string
	for range 2 { // The first scrape is itself a request to count.
		resp, err := http.Get(site.URL + "/metrics")
		expect.OK(t, err)
		text, err := io.ReadAll(resp.Body)
		expect.OK(t, err)
		expect.OK(t, resp.Body.Close())
		served = string(text)
	}
	rules, page, names := read(t, "prometheus/alerts.yml"), operations.Text(t), regexp.MustCompile(`issuer_[a-z_]+`)
	for _, name := range names.FindAllString(rules+page, -1) {
		if !strings.Contains(served, "# TYPE "+name+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, m := range regexp.MustCompile(`(?:# TYPE (?:issuer_)|alert: )\w+`).FindAllString(served+rules, -1) {
		if name := m[strings.LastIndex(m, " ")+1:]; !strings.Contains(page, "`"+name+"`") {
			t.Errorf("operations.md does not explain %s", name)
		}
	}
}

func TestSystemdUnit(t *testing.T) {
	analyze := debianTool(t, "systemd-analyze", "systemd")
	// Verifying asks only that the programs exist.
	text := strings.NewReplacer("/usr/local/bin/issuer", "/bin/true", "/bin/kill", "/bin/true").Replace(read(t, "systemd/issuer.service"))
	unit := write(t, t.TempDir(), "issuer.service", text)
	if out := run(t, command(analyze, "verify", unit)); strings.Contains(out, "issuer.service") {
		t.Error(out)
	}
	run(t, command(analyze, "security", "--offline=true", "--threshold=20", unit))
}

func TestRunbook(t *testing.T) {
	program := testenv.Build(t, "./cmd/issuer")
	for line := range strings.Lines(operations.Example(t, "admin revoke --agent") + operations.Example(t, "admin disconnect") + operations.Example(t, "--state revoking")) {
		site := servertest.Start(t, servertest.Options{})
		session, turn := site.Turn(t, nil)
		lease, err := turn.Acquire(t.Context(), client.Call{Action: "contacts.read"})
		expect.OK(t, err)
		cmd := command("sh", "-c", strings.NewReplacer("SESSION", session.ID, "LEASE", lease.ID).Replace(line))
		cmd.Env = []string{"PATH=" + filepath.Dir(program), "ISSUER_CONFIG=" + site.ConfigPath}
		run(t, cmd)
		if active := site.Active(t, lease.Token); active == strings.Contains(line, "admin revoke") {
			t.Errorf("after %s active is %v", line, active)
		}
		site.Stop()
	}
}
