package postgres

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/expect"
	"github.com/jitissuer/jit-issuer/internal/testenv"
)

func TestDocumentedCatalogueWorks(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "postgres.md"))
	expect.OK(t, err)
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	dir := t.TempDir()
	for name, text := range map[string]string{
		"policy.cedar": "permit (principal, action, resource);",
		"issuer.yaml": `url: https://issuer.example.com
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
` + example,
	} {
		expect.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) //nolint:gosec // The test's own folder.
	}
	loaded, err := config.Load(filepath.Join(dir, "issuer.yaml"), config.Options{
		Drivers: map[string]func() backends.Driver{"postgres": func() backends.Driver { return new(Config) }},
	})
	expect.OK(t, err)

	// The actions run against the test's server, not the documented host.
	s := newSite(t, testenv.StartPostgres(t), shop+`CREATE SCHEMA reports;
		CREATE TABLE reports.sales (day date, total int); CREATE TABLE reports.returns (day date, total int)`, loaded.Actions...)
	b := open(t, s.config)
	own := connect(t, issue(t, b, loaded.Actions[0], binding.Args{"customer": int64(2)}))
	expect.OK(t, run(own, "UPDATE orders SET item = 'mugs'"))
	wantItems(t, own, "mugs")
	report := issue(t, b, loaded.Actions[1], binding.Args{"table": "sales", "columns": []any{"day"}})
	expect.OK(t, try(report, "SELECT day FROM reports.sales"))
	expect.Error(t, try(report, "SELECT total FROM reports.sales"), "permission denied")
	expect.Error(t, try(report, "SELECT day FROM reports.returns"), "permission denied")
}
