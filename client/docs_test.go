package client_test

import (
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
)

func printed(t *testing.T, example func()) string {
	name := filepath.Join(t.TempDir(), "stdout")
	file, err := os.Create(name) //nolint:gosec // The test's own file.
	expect.OK(t, err)
	defer file.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = file
	example()
	return readFile(t, name)
}

func readFile(t *testing.T, name string) string {
	text, err := os.ReadFile(name) //nolint:gosec // The test's own file.
	expect.OK(t, err)
	return string(text)
}

// The examples need an issuer, so they are run from here.
func TestTheExamplesRunAndTheManualShowsOne(t *testing.T) {
	site := servertest.Start(t, servertest.Options{})
	bearer, err := client.New(client.Config{URL: site.URL, Bearer: true})
	expect.OK(t, err)
	session, err := bearer.OpenSession(t.Context(), client.SessionOptions{PrincipalToken: site.Token(t, "corp:alice"), AgentToken: site.Token(t, "open:cron"), Task: "a test"})
	expect.OK(t, err)
	turn, err := session.OpenTurn(t.Context(), client.TurnOptions{})
	expect.OK(t, err)
	t.Setenv("ISSUER_URL", site.URL)
	t.Setenv("PRINCIPAL_JWT", site.Token(t, "corp:alice").Reveal())
	t.Setenv("AGENT_JWT", site.Token(t, "fleet:mailbot").Reveal())
	t.Setenv("TURN_TOKEN", turn.Token.Reveal())

	const page = docstest.Page("reference/client.md")
	source := regexp.MustCompile(`(?m)^\t| //nolint.*`).ReplaceAllString(readFile(t, "example_test.go"), "")
	if !strings.Contains(source, page.Examples(t, "go")[0]) {
		t.Error("the manual's code is not Example's")
	}
	if got := printed(t, Example); got != page.Examples(t, "text")[0] {
		t.Errorf("Example printed:\n%s", got)
	}
	if got := printed(t, ExampleTurn_ActionToken); got != "the loop: invalid_dpop_proof\nthe sandbox: token released: true\n" {
		t.Errorf("ExampleTurn_ActionToken printed:\n%s", got)
	}
}

func TestItImportsNoBackendAndNoStore(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".").Output()
	expect.OK(t, err)
	allowed := regexp.MustCompile(`^github\.com/(go-jose/|go-json-experiment/|jitissuer/jit-issuer/(client|backends|binding|secret|tokens|internal/(api|audit|claim|jwks|keyfile|lazy|refusal|setting|sleep|tokenreview))$)`)
	for _, path := range strings.Fields(string(out)) {
		if !allowed.MatchString(path) {
			t.Errorf("every harness would link %s", path)
		}
	}
}
