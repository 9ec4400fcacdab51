package vault_test

import (
	"path/filepath"
	"testing"

	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/configtest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
)

const page = docstest.Page("backends/vault.md")

func TestDocumentedMySQLConfigLoads(t *testing.T) {
	driver := new(vault.Config)
	steps, err := driver.Setup(configtest.LoadAs(t, "backends/vault-mysql.md", "vault", driver).Actions)
	if err != nil || driver.Database.Port != 3306 || steps[0].Name != "database.sh" {
		t.Errorf("loaded %+v, and Setup gave %v", driver, err)
	}
}

func TestDocumentedConfigLoads(t *testing.T) {
	driver := new(vault.Config)
	dir := filepath.Dir(configtest.Load(t, page, driver).Path)
	if string(driver.TokenFile) != filepath.Join(dir, "vault-token") || driver.Database.Port != 5432 {
		t.Errorf("loaded %+v", driver)
	}
}
