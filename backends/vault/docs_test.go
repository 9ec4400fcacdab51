package vault_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/expect"
	"github.com/jitissuer/jit-issuer/internal/testenv"
)

// documented returns the first example in a language from the manual's page.
func documented(t *testing.T, language string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "vault.md"))
	expect.OK(t, err)
	_, rest, found := strings.Cut(string(page), "```"+language+"\n")
	if !found {
		t.Fatalf("the page has no %s example", language)
	}
	example, _, _ := strings.Cut(rest, "```")
	return example
}

func TestDocumentedConfigLoads(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"policy.cedar": "permit (principal, action, resource);",
		"issuer.yaml": `url: https://issuer.example.com
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
` + documented(t, "yaml"),
	} {
		expect.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	driver := new(vault.Config)
	_, err := config.Load(filepath.Join(dir, "issuer.yaml"), config.Options{
		Drivers: map[string]func() backends.Driver{"vault": func() backends.Driver { return driver }},
	})
	expect.OK(t, err)
	if string(driver.TokenFile) != filepath.Join(dir, "vault-token") || driver.Database.Port != 5432 {
		t.Errorf("loaded %+v", driver)
	}
}
