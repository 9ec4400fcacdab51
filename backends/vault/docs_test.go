package vault_test

import (
	"path/filepath"
	"testing"

	"github.com/jitissuer/jit-issuer/backends/internal/docstest"
	"github.com/jitissuer/jit-issuer/backends/vault"
)

const page = docstest.Page("vault")

func TestDocumentedConfigLoads(t *testing.T) {
	driver := new(vault.Config)
	dir := filepath.Dir(page.Load(t, driver).Path)
	if string(driver.TokenFile) != filepath.Join(dir, "vault-token") || driver.Database.Port != 5432 {
		t.Errorf("loaded %+v", driver)
	}
}
