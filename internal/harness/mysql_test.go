package harness_test

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// loopbackCertificate returns the files of a certificate for 127.0.0.1 that signs itself, and of its key.
func loopbackCertificate(t *testing.T) (certificate, key string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	der, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	expect.OK(t, err)
	certificate, key = filepath.Join(t.TempDir(), "certificate.pem"), filepath.Join(t.TempDir(), "key.pem")
	expect.OK(t, os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	expect.OK(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
	return certificate, key
}

// loginRefused matches the errors that the servers give for an unknown name, and for a locked account.
var loginRefused = regexp.MustCompile(`^Error (1045|1524|1698|3118|4151)\b`)

func TestMySQLClients(t *testing.T) {
	t.Parallel()
	for _, engine := range vaulttest.MySQLEngines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			certificate, key := loopbackCertificate(t)
			server := testenv.StartMySQL(t, engine, "--ssl-cert="+certificate, "--ssl-key="+key)
			stack := vaulttest.StartMySQLOn(t, server, testenv.StartVault(t))
			flags := " --env LD_LIBRARY_PATH --read " + server.Installation + " "
			exec := "issuer exec --action orders.read" + flags
			start := func() *user {
				u := newUser(t, servertest.New(t, servertest.Options{
					YAML:  "backends:\n  - " + stack.BackendYAML + "\nactions:\n  - {name: orders.read, backend: db, grant: {role: orders-read}}\n",
					Files: map[string]string{"tools.yaml": "tools:\n  " + engine + ": {action: orders.read}\n"},
				}), filepath.Dir(server.Client))
				u.env = append(u.env, server.ClientEnv...)
				return u
			}
			login := func(saved string) error {
				name, password, _ := strings.Cut(saved, " ")
				db := server.Open(t, name, password, "")
				return errors.Join(db.Ping(), db.Close()) // A login may hold only ten connections.
			}

			u := start()
			u.sh(0, "$RUN"+flags+engine+" -e 'SELECT item FROM orders'", "teapot")
			u.site.Start(t)
			u, _ = u.withTurn(nil)
			sibling := u.start(exec + `sh -c 'echo $MYSQL_USER $MYSQL_PWD; exec cat'`).line()
			out := u.sh(0, exec+`sh -c 'echo $MYSQL_USER $MYSQL_PWD >saved; `+engine+` -Ne "SELECT item FROM orders WHERE id = 2" >printed 2>&1'`)
			if printed := u.read("printed"); printed != "teapot" {
				t.Errorf("the client printed %q", printed)
			}
			if out != "" && (strings.Count(out, "\n") != 1 || !strings.Contains(out, stillRevoking)) {
				t.Errorf("exec printed %q", out)
			}
			refusedAfterExec(t, out, func() error {
				if err := login(u.read("saved")); err == nil || !loginRefused.MatchString(err.Error()) {
					return fmt.Errorf("the saved login: %w", err)
				}
				return nil
			})
			expect.OK(t, login(sibling))
			u.sh(1, exec+engine+" -e 'SELECT * FROM salaries'", "command denied")
			u.sh(0, exec+`--fd 3 sh -c 'test -z "$MYSQL_PWD" && MYSQL_PWD=$(cat <&3) `+engine+` -e "SELECT item FROM orders"'`, "teapot")
			example := docstest.Page("backends/vault-mysql.md").Example(t, "issuer exec")
			u.sh(0, strings.Replace(example, " -- mysql", flags+"-- "+engine, 1), "3")

			// With TLS, each of Vault, the issuer and the client checks the certificate.
			stack.BackendYAML = strings.Replace(stack.BackendYAML, "name: shop", fmt.Sprintf("name: shop, sslmode: verify-full, ca_file: %q", certificate), 1)
			steps, err := stack.Config(t).Setup([]backends.Action{vaulttest.Action(t, "role: "+vaulttest.Role)})
			expect.OK(t, err)
			stack.Apply(t, steps[:2])
			u = start()
			u.site.Start(t)
			u, _ = u.withTurn(nil)
			out = u.sh(0, "SSL_CERT_FILE="+certificate+" "+exec+engine+` -Ne "SHOW STATUS LIKE 'Ssl_version'"`, "TLSv1")
			if strings.Contains(out, "may still work") {
				t.Errorf("the revocation was not seen: %s", out)
			}
			u.sh(1, exec+engine+" -e 'SELECT 1'", "ERROR 2026")
			expect.Error(t, login(u.start(exec+`sh -c 'echo $MYSQL_USER $MYSQL_PWD; exec cat'`).line()), "1045")
		})
	}
}
