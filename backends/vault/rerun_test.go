package vault_test

import (
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// changeTag is what psql prints for a statement that changes a role or a right.
var changeTag = regexp.MustCompile(`(?m)^(GRANT|REVOKE|CREATE|ALTER|DROP).*`)

func TestRerunAndRemove(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.StartOn(t, testenv.StartPostgresVersion(t, 15), testenv.StartVault(t))}
	s.Postgres.Exec(t, vaulttest.Database, `CREATE SCHEMA crm; CREATE TABLE crm."Note" (id serial); CREATE ROLE payroll`)
	config := s.Config(t)
	config.RestrictPublic = true
	grants := []string{"role: " + vaulttest.Role + ", tables: [orders]", "role: notes, tables: [crm.Note], privileges: [insert]", "role: pay, group: payroll"}
	steps := s.setUp(t, config, catalogue(t, grants...))
	if strings.Contains(steps[0].Text+steps[1].Text, "CURRENT_USER") {
		t.Error("setup grants to CURRENT_USER, which crashes some hosted servers")
	}
	b := open(t, config)
	cred := issue(t, b, vaulttest.Role)
	app, err := s.Connect(t.Context(), "postgres", s.Postgres.Password)
	expect.OK(t, err)
	defer app.Close(t.Context())
	exec := func(sql string) {
		_, err := app.Exec(t.Context(), sql)
		expect.OK(t, err)
	}

	t.Run("an unchanged setup changes nothing, and needs no password", func(t *testing.T) {
		exec("BEGIN; ALTER TABLE orders ADD COLUMN note text")
		for _, step := range steps[:2] {
			if out, err := s.Run(step); err != nil || changeTag.MatchString(out) {
				t.Errorf("%s: %v\n%s", step.Name, err, out)
			}
		}
		exec("ROLLBACK")
		expect.OK(t, s.try(issue(t, b, vaulttest.Role), readOrders))
	})

	t.Run("a change gives way to a migration", func(t *testing.T) {
		steps, err := config.Setup(catalogue(t, append(grants[1:], "role: "+vaulttest.Role+", tables: [orders, salaries]")...))
		expect.OK(t, err)
		exec("BEGIN; ALTER TABLE salaries ADD COLUMN note text")
		if out, err := s.Run(steps[0]); err == nil || !strings.Contains(out, "lock timeout") {
			t.Errorf("beside a migration: %v\n%s", err, out)
		}
		exec("COMMIT")
		expect.Error(t, s.try(cred, "TABLE salaries"), "42501")
		if out, err := s.Run(steps[0]); err != nil || len(changeTag.FindAllString(out, -1)) != 1 {
			t.Errorf("after it: %v\n%s", err, out)
		}
		expect.OK(t, s.try(cred, "TABLE salaries"))
	})

	t.Run("a mount that setup did not make stays", func(t *testing.T) {
		s.Vault.Call(t, "POST", "sys/mounts/apps", map[string]any{"type": "kv"})
		s.Vault.Call(t, "PUT", "apps/config/jit-issuer", map[string]any{"key": "value"})
		s.Vault.Call(t, "POST", "sys/mounts/empty", map[string]any{"type": "database"})
		other := s.Config(t)
		for _, other.Mount = range []string{"empty", "apps"} {
			steps, err := other.Remove(nil)
			expect.OK(t, err)
			s.Apply(t, steps[:1])
			s.Vault.Call(t, "GET", "sys/mounts/"+other.Mount, nil)
		}
		steps, err := other.Setup(catalogue(t, grants[0]))
		expect.OK(t, err)
		if out, err := s.Run(steps[1], "JIT_VAULT_PASSWORD=new"); err == nil || !strings.Contains(out, "apps is a kv engine") {
			t.Errorf("setup on another engine: %v\n%s", err, out)
		}
		if data := s.Vault.Call(t, "GET", "apps/config/jit-issuer", nil)["data"].(map[string]any); data["key"] != "value" {
			t.Error("the other engine's data changed")
		}
	})

	t.Run("remove takes all of one mount, and nothing of another", func(t *testing.T) {
		other := s.Config(t)
		other.Mount, other.TokenFile = "database-eu", setting.File(filepath.Join(t.TempDir(), "token"))
		steps, err := other.Setup(catalogue(t, grants[0]))
		expect.OK(t, err)
		if out, err := s.Run(steps[0]); err == nil || !strings.Contains(out, "set JIT_VAULT_PASSWORD") {
			t.Errorf("a first run without a password: %v\n%s", err, out)
		}
		s.Apply(t, steps)
		neighbour := open(t, other)
		sibling, running := issue(t, neighbour, vaulttest.Role), s.startQuery(t, cred)
		s.Postgres.Exec(t, vaulttest.Database, `CREATE ROLE "jit-forgotten" LOGIN VALID UNTIL '2100-01-01' ROLE vault_jit_database`)

		steps, err = config.Remove(nil)
		expect.OK(t, err)
		s.Apply(t, append(steps, steps...))
		expect.Error(t, <-running, terminated)
		s.wantGone(t, cred)
		wantNothingInVault(t, s.Vault)
		left := s.logins(t, "jit:database:%") + s.logins(t, "vault_jit_database") + s.logins(t, "jit-forgotten") + s.logins(t, "jit_issuer_others_%")
		if left != 0 || s.logins(t, "payroll") != 1 {
			t.Errorf("%d roles are left, or the operator's group is not", left)
		}
		expect.OK(t, s.try(sibling, readOrders+"; CREATE TEMP TABLE t ()"))
		wantCaveat(t, mustRevoke(t, neighbour, issue(t, neighbour, vaulttest.Role).Handle, backends.Verified), "")
	})
}

// wantNothingInVault requires that nothing is left of a setup with the default mount.
func wantNothingInVault(t *testing.T, v *testenv.Vault) {
	t.Helper()
	for _, path := range []string{
		"sys/mounts/database", "auth/token/roles/jit-database", "sys/policies/acl/jit-issuer-database", "sys/policies/acl/jit-lease-database-" + vaulttest.Role,
	} {
		req, err := http.NewRequest(http.MethodGet, v.Addr+"/v1/"+path, nil)
		expect.OK(t, err)
		req.Header.Set("X-Vault-Token", v.RootToken)
		resp, err := http.DefaultClient.Do(req)
		expect.OK(t, err)
		expect.OK(t, resp.Body.Close())
		if resp.StatusCode != http.StatusNotFound && resp.StatusCode != http.StatusBadRequest {
			t.Errorf("%s has status %d", path, resp.StatusCode)
		}
	}
}
