package pythontest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

var tools = []string{
	"python=3.11.17", "httpx=0.28.1", "cryptography=50.0.2", "pytest=9.1.1", "ruff=0.16.9", "mypy=2.3.0", "flit-core=4.0.2", "pip=26.2.1",
}

// Each framework has an environment of its own, since conda-forge's langsmith
// excludes this openai-agents. The first also checks all that needs neither.
var suites = []struct {
	name                   string
	packages, mypy, pytest []string
}{
	{
		"langchain", []string{"langgraph=1.1.3", "langchain=1.2.13"},
		[]string{"--exclude", "openai_agents.py", "src"}, []string{"--ignore", "tests/test_openai_agents.py", "tests"},
	},
	{
		"openai-agents", []string{"openai-agents=0.10.5"},
		[]string{"src/jit_issuer/openai_agents.py"}, []string{"tests/test_openai_agents.py"},
	},
}

func TestPython(t *testing.T) {
	t.Parallel()
	source := filepath.Join(testenv.Root(), "python")
	for _, suite := range suites {
		t.Run(suite.name, func(t *testing.T) {
			t.Parallel()
			bin := testenv.CondaNamed(t, "python-"+suite.name, slices.Concat(suite.packages, tools)...)
			// The copy is outside the checkout, and reading it tells go test's cache of every file.
			dir := t.TempDir()
			expect.OK(t, os.CopyFS(dir, os.DirFS(source)))
			installed := filepath.Join(dir, "site-packages")
			python := func(t *testing.T, dir string, env []string, args ...string) {
				t.Helper()
				if out := run(t, dir, env, filepath.Join(bin, "python"), append([]string{"-m"}, args...)...); out != "" {
					t.Log(out)
				}
			}
			t.Run("lint", func(t *testing.T) {
				run(t, dir, nil, filepath.Join(bin, "ruff"), "check", "--no-cache")
				run(t, dir, nil, filepath.Join(bin, "ruff"), "format", "--no-cache", "--diff")
				run(t, testenv.Root(), nil, filepath.Join(bin, "ruff"), "check", "--no-cache", "--config", "python/pyproject.toml", "--ignore", "ANN", "backends", "internal")
				python(t, source, nil, slices.Concat([]string{"mypy", "--strict", "--cache-dir", filepath.Join(bin, "..", "mypy-cache")}, suite.mypy)...)
			})
			t.Run("pytest", func(t *testing.T) {
				offline := []string{"--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check", "--quiet"}
				python(t, dir, nil, slices.Concat([]string{"pip", "wheel", "--wheel-dir", "dist", "."}, offline)...)
				python(t, dir, nil, slices.Concat([]string{"pip", "install", "--root-user-action=ignore", "--target", installed, "--find-links", "dist", "jit-issuer"}, offline)...)
				expect.OK(t, os.RemoveAll(filepath.Join(dir, "src")))
				python(t, dir, []string{
					"PYTHONPATH=" + installed, "ISSUER_TEST_SITE=" + startSite(t),
					"LANGSMITH_TRACING=false", "LANGCHAIN_TRACING_V2=false", "OPENAI_AGENTS_DISABLE_TRACING=1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
				}, slices.Concat([]string{"pytest", "-q", "--tb=short"}, suite.pytest)...)
			})
		})
	}
}

const (
	catalogue = `backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - {name: db, type: token, audience: https://db.example.com}
  - {name: wiki, type: token, audience: https://wiki.example.com}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}]}
  - {name: thread.forward, backend: mail, args: [{name: thread, type: string}]}
  - {name: contacts.read, backend: mail}
  - {name: orders.read, backend: db}
  - {name: wiki.read, backend: wiki}
`
	policy = `permit (principal in Group::"people:support", action, resource) unless { action == Action::"thread.forward" };
@approval
permit (principal in Group::"people:support", action == Action::"thread.forward", resource);
forbid (principal, action, resource) when { context.seen.contains("embargoed") };
`
	providers = `  - {name: people, for: principal, issuer: https://people.example.com, audience: issuer, jwks_file: key.json}
  - {name: desk, for: admin, issuer: https://desk.example.com, audience: issuer, jwks_file: key.json}
  - {name: bots, for: agent, allow_bearer: true, issuer: https://bots.example.com, audience: issuer, jwks_file: key.json}
`
)

// startSite returns the folder from which python/tests/conftest.py learns of the server.
func startSite(t *testing.T) string {
	key, err := tokens.NewKey()
	expect.OK(t, err)
	site := servertest.Start(t, servertest.Options{
		YAML: catalogue, Policy: policy, Providers: providers,
		Files: map[string]string{"key.json": string(key.JWKS()), "python.md": read(t, filepath.Join(testenv.Root(), "docs", "reference", "python.md"))},
		Server: server.Options{
			WrapBackend: func(name string, b backends.Backend) backends.Backend {
				if name == "db" {
					return logins{b}
				}
				return b
			},
		},
	})
	stranger := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(stranger.Close)
	site.Write(t, "stranger.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: stranger.Certificate().Raw})))
	expect.OK(t, key.Save(filepath.Join(site.Dir, "key.pem")))
	urls, err := json.Marshal(map[string]string{"issuer": site.URL, "stranger": stranger.URL})
	expect.OK(t, err)
	site.Write(t, "urls.json", string(urls))
	return site.Dir
}

// logins mints passwords that URLs and JSON must escape. Nothing accepts them.
type logins struct{ backends.Backend }

func (logins) Issue(_ context.Context, req backends.Request) (backends.Credential, error) {
	fields := map[string]secret.Value{"username": secret.New("reader"), "password": secret.New(`é/+ "` + rand.Text()), "client_key": secret.New(rand.Text())}
	return backends.Credential{Fields: fields, Handle: []byte(req.Lease), ValidUntil: req.ExpiresAt}, nil
}

func (logins) Revoke(context.Context, backends.Revocation) (backends.How, error) {
	return backends.Accepted, nil
}

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...) //nolint:gosec // The test's own tools.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "FORCE_COLOR=") || strings.HasPrefix(entry, "ISSUER_")
	})
	cmd.Dir, cmd.Env = dir, slices.Concat(inherited, env)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path) //nolint:gosec // The project's own files.
	expect.OK(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
}
