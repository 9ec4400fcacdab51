package vault_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

func (s stack) setUp(t *testing.T, config *vault.Config, actions []backends.Action, env ...string) []backends.Step {
	t.Helper()
	steps, err := config.Setup(actions)
	expect.OK(t, err)
	s.Apply(t, steps, env...)
	return steps
}

func TestSetupGivesEachRoleItsRights(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	s.Postgres.Exec(t, vaulttest.Database, `
		REVOKE ALL ON DATABASE shop FROM PUBLIC;
		CREATE SCHEMA eu; CREATE SCHEMA us; CREATE TABLE eu."Order" (id int); CREATE TABLE us."Order" (id int);
		CREATE ROLE payroll; GRANT CONNECT ON DATABASE shop TO payroll; GRANT SELECT ON salaries TO payroll`)
	config := s.Config(t)
	config.Mount, config.Database = "/team/pg/", nil
	config.TokenFile = setting.File(filepath.Join(t.TempDir(), "it's a $token"))
	region := binding.Arg{Name: "region", Type: binding.Enum, Values: []string{"eu", "us"}}
	steps := s.setUp(t, config, []backends.Action{
		vaulttest.Action(t, `role: "write-{region}", tables: ["{region}.Order"], privileges: [insert]`, region),
		vaulttest.Action(t, "role: Pay, group: payroll"),
		vaulttest.Action(t, "role: blank"),
	}, "JIT_DATABASE="+s.Postgres.Addr+"/shop")
	if n := strings.Count(steps[0].Text, "WRITE ITS RIGHTS HERE"); n != 1 {
		t.Errorf("%d places are marked for a GRANT", n)
	}
	b := open(t, config)
	const insertEU, insertUS, salaries = `INSERT INTO eu."Order" VALUES (1)`, `INSERT INTO us."Order" VALUES (1)`, "TABLE salaries"
	for role, allowed := range map[string]string{"write-eu": insertEU, "write-us": insertUS, "Pay": salaries, "blank": "SELECT 1"} {
		cred := issue(t, b, role)
		expect.OK(t, s.try(cred, allowed))
		for _, sql := range []string{insertEU, insertUS, salaries, readOrders, `TABLE eu."Order"`} {
			if sql != allowed {
				expect.Error(t, s.try(cred, sql), "42501")
			}
		}
		mustRevoke(t, b, cred.Handle, backends.Accepted)
	}
	_, err := b.Issue(t.Context(), subject(t, vaulttest.Role).Request(t))
	expect.Error(t, err, "may not revoke")
}

// A group belongs to the whole server, so two backends must not share one by naming a role alike.
func TestMountsKeepTheirRightsApart(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	other := s.Config(t)
	other.Mount, other.TokenFile = "other", setting.File(filepath.Join(t.TempDir(), "token"))
	s.setUp(t, other, []backends.Action{vaulttest.Action(t, "role: "+vaulttest.Role+", tables: [salaries]")})
	first, second := issue(t, open(t, s.Config(t)), vaulttest.Role), issue(t, open(t, other), vaulttest.Role)
	expect.OK(t, s.try(first, readOrders))
	expect.Error(t, s.try(first, "TABLE salaries"), "42501")
	expect.OK(t, s.try(second, "TABLE salaries"))
	expect.Error(t, s.try(second, readOrders), "42501")
}

func TestIssuerPolicyIsNarrow(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	token, err := setting.File(s.TokenFile).Secret()
	expect.OK(t, err)
	const own = "sys/leases/revoke/database/creds/orders-read/x"
	for command, allowed := range map[string]bool{
		"write " + own + " sync=true":                                true,
		"write " + own + " lease_id=database/creds/other/x":          false,
		"write sys/leases/revoke/database/creds/other/x sync=true":   false,
		"write database/roles/orders-read default_ttl=1h":            false,
		"write auth/token/create/jit-database policies=default,root": false,
		"read database/config/jit-issuer":                            false,
	} {
		cmd := s.Vault.Command(strings.Fields(command)...)
		cmd.Env = append(cmd.Env, "VAULT_TOKEN="+token.Reveal())
		if out, err := cmd.CombinedOutput(); allowed != (err == nil) {
			t.Errorf("%s: %s", command, out)
		}
	}
}

// Each case applies setup again, while a login from before is alive.
func TestSetupForEachLogin(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	actions := []backends.Action{vaulttest.Action(t, "role: "+vaulttest.Role)}
	works := func(t *testing.T, config *vault.Config, file setting.File, wrong string) {
		earlier := issue(t, open(t, s.Config(t)), vaulttest.Role)
		s.setUp(t, config, actions, "JIT_SERVICE_ACCOUNT=issuer", "JIT_SERVICE_NAMESPACE=agents")
		b := open(t, config)
		expect.OK(t, s.try(issue(t, b, vaulttest.Role), readOrders))
		mustRevoke(t, b, earlier.Handle, backends.Verified)
		expect.OK(t, os.WriteFile(string(file), []byte(wrong), 0o600))
		_, err := open(t, config).Issue(t.Context(), subject(t, vaulttest.Role).Request(t))
		expect.Error(t, err, "was refused by Vault")
	}

	t.Run("AppRole", func(t *testing.T) {
		config, file := s.Config(t), setting.File(filepath.Join(t.TempDir(), "secret-id"))
		config.TokenFile, config.AppRole = "", &vaultclient.AppRole{RoleID: "@issuer's", SecretIDFile: file}
		works(t, config, file, "wrong")
	})

	t.Run("Kubernetes", func(t *testing.T) {
		token := serviceAccountToken(t)
		s.Vault.Call(t, "PUT", "sys/auth/kubernetes", map[string]any{"type": "kubernetes"})
		s.Vault.Call(t, "PUT", "auth/kubernetes/config", map[string]any{
			"kubernetes_host": tokenReviewer(t, token), "disable_local_ca_jwt": true,
		})
		config, file := s.Config(t), setting.File(filepath.Join(t.TempDir(), "token"))
		expect.OK(t, os.WriteFile(string(file), []byte(token), 0o600))
		config.TokenFile, config.Kubernetes = "", &vaultclient.Kubernetes{Role: "issuer", TokenFile: file}
		works(t, config, file, serviceAccountToken(t))
	})
}

// serviceAccountToken signs the claims of a projected token with a new key.
func serviceAccountToken(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.OK(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	expect.OK(t, err)
	token, err := jwt.Signed(signer).Claims(map[string]any{
		"sub": "system:serviceaccount:agents:issuer", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(),
		"kubernetes.io": map[string]any{"namespace": "agents", "serviceaccount": map[string]string{"name": "issuer", "uid": "1"}},
	}).Serialize()
	expect.OK(t, err)
	return token
}

// tokenReviewer stands in for a Kubernetes API server that knows one token.
func tokenReviewer(t *testing.T, known string) string {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /apis/authentication.k8s.io/v1/tokenreviews", func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Spec struct{ Token string } }
		if json.NewDecoder(r.Body).Decode(&review) != nil || review.Spec.Token != known {
			fmt.Fprint(w, `{"status": {"authenticated": false}}`)
			return
		}
		fmt.Fprint(w, `{"status": {"authenticated": true, "user": {"username": "system:serviceaccount:agents:issuer", "uid": "1"}}}`)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestSetupRefusesWhatAnEngineCannotDo(t *testing.T) {
	for phrase, c := range map[string]struct{ engine, mount, grant string }{
		"grant delete instead": {"mysql", "", "role: r, tables: [orders], privileges: [truncate]"},
		"up to 16":             {"mariadb", "the-teams-own-mount", "role: r"},
		"make it yourself":     {"other", "", "role: r, tables: [orders]"},
	} {
		config := &vault.Config{Address: "http://127.0.0.1", TokenFile: "token", Engine: c.engine, Mount: c.mount}
		_, err := config.Setup(catalogue(t, c.grant))
		expect.Error(t, err, phrase)
	}
}

func TestSetupRefusesWhatWouldWiden(t *testing.T) {
	for phrase, grants := range map[string][]string{
		"other rights":              {"role: r, tables: [orders]", "role: r, tables: [salaries]"},
		"one role for each":         {"role: r, group: payroll", "role: r, tables: [orders]"},
		"differ only in case":       {"role: r", "role: R"},
		"63 bytes":                  {"role: " + strings.Repeat("r", 60)},
		"another statement_timeout": {"role: r, statement_timeout: 1s", "role: r, statement_timeout: 2s"},
		"no action":                 {},
	} {
		var actions []backends.Action
		for _, grant := range grants {
			actions = append(actions, vaulttest.Action(t, grant))
		}
		_, err := (&vault.Config{Address: "http://127.0.0.1", TokenFile: "token"}).Setup(actions)
		expect.Error(t, err, phrase)
	}
}
