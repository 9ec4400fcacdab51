package pythontest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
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
				if out := clienttest.Run(t, dir, env, filepath.Join(bin, "python"), append([]string{"-m"}, args...)...); out != "" {
					t.Log(out)
				}
			}
			t.Run("lint", func(t *testing.T) {
				clienttest.Run(t, dir, nil, filepath.Join(bin, "ruff"), "check", "--no-cache")
				clienttest.Run(t, dir, nil, filepath.Join(bin, "ruff"), "format", "--no-cache", "--diff")
				clienttest.Run(t, testenv.Root(), nil, filepath.Join(bin, "ruff"), "check", "--no-cache", "--config", "python/pyproject.toml", "--ignore", "ANN", "backends", "internal")
				python(t, source, nil, slices.Concat([]string{"mypy", "--strict", "--cache-dir", filepath.Join(bin, "..", "mypy-cache")}, suite.mypy)...)
			})
			t.Run("pytest", func(t *testing.T) {
				offline := []string{"--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check", "--quiet"}
				python(t, dir, nil, slices.Concat([]string{"pip", "wheel", "--wheel-dir", "dist", "."}, offline)...)
				python(t, dir, nil, slices.Concat([]string{"pip", "install", "--root-user-action=ignore", "--target", installed, "--find-links", "dist", "jit-issuer"}, offline)...)
				expect.OK(t, os.RemoveAll(filepath.Join(dir, "src")))
				python(t, dir, []string{
					"PYTHONPATH=" + installed, "ISSUER_TEST_SITE=" + clienttest.Start(t, "python.md").Dir,
					"LANGSMITH_TRACING=false", "LANGCHAIN_TRACING_V2=false", "OPENAI_AGENTS_DISABLE_TRACING=1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
				}, slices.Concat([]string{"pytest", "-q", "--tb=short"}, suite.pytest)...)
			})
		})
	}
}
