package vault_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

func TestAnotherEngine(t *testing.T) {
	t.Parallel()
	bin, v := testenv.Conda(t, "valkey-server=9.1.0"), testenv.StartVault(t)
	host, port, err := net.SplitHostPort(testenv.FreeAddr(t))
	expect.OK(t, err)
	//nolint:gosec // The test's own server.
	testenv.Start(t, exec.Command(filepath.Join(bin, "valkey-server"), "--bind", host, "--port", port, "--dir", t.TempDir(), "--requirepass", "admin"), os.Kill)
	ping := func(username, password string) error {
		cli := exec.Command(filepath.Join(bin, "valkey-cli"), "-h", host, "-p", port, "--user", username, "PING") //nolint:gosec // As above.
		cli.Env = []string{"REDISCLI_AUTH=" + password}
		if out, _ := cli.CombinedOutput(); strings.TrimSpace(string(out)) != "PONG" {
			return errors.New(string(out))
		}
		return nil
	}
	testenv.Eventually(t, "Valkey", func() error { return ping("default", "admin") })
	v.Call(t, "PUT", "sys/mounts/database", map[string]any{"type": "database"})
	v.Call(t, "PUT", "database/config/cache", map[string]any{
		"plugin_name": "redis-database-plugin", "host": host, "port": port, "username": "default", "password": "admin", "allowed_roles": "*",
	})
	v.Call(t, "PUT", "database/roles/"+vaulttest.Role, map[string]any{"db_name": "cache", "creation_statements": []string{`["+ping"]`}})

	told := &vault.Config{Address: v.Addr, TokenFile: setting.File(filepath.Join(t.TempDir(), "token")), Engine: "other"}
	actions := catalogue(t, "role: "+vaulttest.Role)
	apply := func(steps []backends.Step, err error) {
		expect.OK(t, err)
		for _, step := range steps {
			cmd := exec.Command("sh", "-c", step.Text) //nolint:gosec // Running the printed script is the point.
			cmd.Env = v.Env()
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", step.Name, err, out)
			}
		}
	}
	apply(told.Setup(actions))
	byPlugin := tokenWith(t, v, `path "*" { capabilities = ["read", "update"] }`, map[string]any{})
	for _, config := range []*vault.Config{told, {Address: v.Addr, TokenFile: told.TokenFile}, {Address: v.Addr, TokenFile: byPlugin}} {
		b := open(t, config)
		cred, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
		if d := config.Deliver(cred); !reflect.ValueOf(d).IsZero() {
			t.Errorf("the delivery is %+v, want the neutral one", d)
		}
		expect.OK(t, ping(cred.Name, cred.Fields["password"].Reveal()))
		wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Accepted), "in this engine")
		expect.Error(t, ping(cred.Name, cred.Fields["password"].Reveal()), "WRONGPASS")
		expect.OK(t, ping(sibling.Name, sibling.Fields["password"].Reveal()))
		wantFindings(t, b, actions, "does not know its engine")
	}

	apply(told.Remove(nil))
	v.Call(t, "GET", "database/roles/"+vaulttest.Role, nil) // It is the operator's.
	_, err = open(t, told).Issue(t.Context(), subject(t, vaulttest.Role).Request(t))
	expect.Error(t, err, "may not revoke")
}
