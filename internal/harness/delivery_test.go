package harness

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/secret"
)

// fromEarlierIssuer returns the delivery of a lease that came with none, as every lease does
// from an issuer of an earlier release.
func fromEarlierIssuer(t *testing.T, backendType string, connection map[string]string, fields ...string) delivery {
	t.Helper()
	lease := &client.Lease{BackendType: backendType, Connection: connection, Credential: map[string]secret.Value{}}
	for pair := range slices.Chunk(fields, 2) {
		lease.Credential[pair[0]] = secret.New(pair[1])
	}
	d, err := deliveryOf(lease)
	expect.OK(t, err)
	return d
}

type at = map[string]string

func TestPorts(t *testing.T) {
	for _, c := range []struct {
		backendType string
		connection  at
		want        uint16
	}{
		{"vault", nil, 5432},
		{"postgres", at{"host": "::1", "port": "6432"}, 6432},
		{"aws", at{"region": "eu-west-1"}, 443},
		{"aws", at{"endpoint": "https://minio.example.com:9000"}, 9000},
		{"token", at{"url": "http://localhost/mail"}, 80},
		{"token", at{"url": "urn:example:mail"}, 443},
		{"github", at{"url": "https://git.example.com:8443/api/v3", "host": "git.example.com:8443"}, 8443},
		{"token", at{"url": "mail:22"}, 443},
		{"other", at{"port": "6379"}, 6379},
		{"other", at{"url": "redis://cache", "port": "6379"}, 6379},
	} {
		if got := slices.Compact(fromEarlierIssuer(t, c.backendType, c.connection).ports()); !slices.Equal(got, []uint16{c.want}) {
			t.Errorf("%s at %v has ports %d, want %d", c.backendType, c.connection, got, c.want)
		}
	}
}

func TestGHGetsOnlyItsHostsVariable(t *testing.T) {
	for host, hosted := range map[string]bool{"github.com": true, "acme.ghe.com": true, "git.example.com": false} {
		env := environment{}
		expect.OK(t, fromEarlierIssuer(t, "github", at{"url": "https://" + host, "host": host}, "token", "t").setSecrets(env, t.TempDir()))
		if (env["GH_TOKEN"] == "t") != hosted || (env["GH_ENTERPRISE_TOKEN"] == "t") == hosted {
			t.Errorf("%s gets %v", host, env)
		}
	}
}

func TestOnlyPostgreSQLsPasswordGoesToLibpq(t *testing.T) {
	for backendType, want := range map[string]string{"postgres": "PGPASSWORD", "vault": "PGPASSWORD", "other": "ISSUER_CREDENTIAL_PASSWORD"} {
		env := environment{}
		expect.OK(t, fromEarlierIssuer(t, backendType, nil, "password", "p").setSecrets(env, t.TempDir()))
		if len(env) != 1 || env[want] != "p" {
			t.Errorf("%s gets %v, want only %s", backendType, env, want)
		}
	}
}

func TestVaultsOtherEnginesGetNeutralNames(t *testing.T) {
	d := fromEarlierIssuer(t, "vault", at{"engine": "other", "port": "6379"}, "password", "p")
	env := d.settings()
	expect.OK(t, d.setSecrets(env, t.TempDir()))
	want := environment{"ISSUER_CREDENTIAL_PASSWORD": "p", "ISSUER_CONNECTION_ENGINE": "other", "ISSUER_CONNECTION_PORT": "6379"}
	if !maps.Equal(env, want) || !slices.Equal(d.ports(), []uint16{6379}) {
		t.Errorf("got %v, and ports %d", env, d.ports())
	}
}

func TestASettingAddsNoOptionForMySQL(t *testing.T) {
	env := environment{}
	d := fromEarlierIssuer(t, "vault", at{"engine": "mysql", "database": "shop\"\nplugin-dir=/tmp"}, "username", "u", "password", "p")
	expect.OK(t, d.setSecrets(env, t.TempDir()))
	text, err := os.ReadFile(filepath.Join(env["MYSQL_HOME"], "my.cnf"))
	expect.OK(t, err)
	if want := "[client]\nuser=\"u\"\n[mysql]\n" + `database="shop\"\nplugin-dir=/tmp"` + "\n"; string(text) != want {
		t.Errorf("the file is:\n%s", text)
	}
}

func TestAWSKeysOnADescriptor(t *testing.T) {
	d := fromEarlierIssuer(t, "aws", nil, "access_key_id", "A", "secret_access_key", "S", "session_token", "T")
	d.expiresAt = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	if want := `{"AccessKeyId":"A","Expiration":"2030-01-02T03:04:05Z","SecretAccessKey":"S","SessionToken":"T","Version":1}`; d.secretText() != want {
		t.Errorf("got %s", d.secretText())
	}
}

func TestDangerousVariablesAreRefused(t *testing.T) {
	deliver := func(name string) (errs []error) {
		value := map[string]secret.Value{name: secret.New("x")}
		for _, asked := range []backends.Delivery{{Settings: at{name: "x"}}, {Secrets: value}, {Files: value}} {
			_, err := deliveryOf(&client.Lease{BackendType: "other", Delivery: &asked})
			errs = append(errs, err)
		}
		return errs
	}
	for _, name := range strings.Fields(`LD_PRELOAD LD_AUDIT DYLD_INSERT_LIBRARIES PATH HOME TMPDIR SHELL IFS ENV BASH_ENV PS4 PROMPT_COMMAND
		NODE_OPTIONS PYTHONSTARTUP PERL5OPT RUBYOPT JAVA_TOOL_OPTIONS _JAVA_OPTIONS GOFLAGS GCONV_PATH OPENSSL_CONF
		GIT_SSH_COMMAND GIT_CONFIG_COUNT SSH_ASKPASS PAGER PSQL_PAGER PSQLRC EDITOR XDG_CONFIG_HOME HTTPS_PROXY https_proxy
		SSL_CERT_FILE PGSSLROOTCERT AWS_CA_BUNDLE AWS_CONFIG_FILE AWS_EC2_METADATA_DISABLED GH_CONFIG_DIR
		VAULT_CACERT PIP_CERT CARGO_HTTP_CAINFO NIX_SSL_CERT_FILE DENO_CERT PHPRC PHP_INI_SCAN_DIR PGSYSCONFDIR RUSTC_WRAPPER VIMINIT
		LIBMYSQL_PLUGINS MYSQL_TEST_LOGIN_FILE MYSQL_GROUP_SUFFIX MARIADB_PLUGIN_DIR
		ISSUER_BROKER ISSUER_ACCEPT_GAP A=B A;B ../A 1A`) {
		for _, err := range deliver(name) {
			expect.Error(t, err, name, "another name")
		}
	}
	for _, name := range strings.Fields("PGSSLCERT PGPASSWORD MYSQL_PWD VALKEYCLI_AUTH KUBECONFIG VAULT_TOKEN GOOGLE_APPLICATION_CREDENTIALS AWS_ENDPOINT_URL") {
		expect.OK(t, errors.Join(deliver(name)...))
	}
}

func TestALongValueCannotBecomeAMySQLOption(t *testing.T) {
	write := func(name, value string) error {
		settings := at{"MYSQL_USER": "u", "MYSQL_HOST": "db", name: value}
		return delivery{Delivery: backends.Delivery{Settings: settings}}.setMySQLOptions(environment{}, t.TempDir())
	}
	for _, name := range strings.Fields("MYSQL_USER MYSQL_HOST MYSQL_TCP_PORT MYSQL_DATABASE MYSQL_SSL_MODE") {
		expect.OK(t, write(name, strings.Repeat("x", 255)))
		expect.Error(t, write(name, strings.Repeat("x", 4085)+"plugin-dir=/elsewhere #"), "too long")
		expect.Error(t, write(name, strings.Repeat(`"`, 2040)), "too long") // Each is written as two bytes.
	}
}

func TestGitGetsOneSecretForOneOrigin(t *testing.T) {
	one := map[string]secret.Value{"FORGE_TOKEN": secret.New("t")}
	deliver := func(origin string, secrets map[string]secret.Value) error {
		_, err := deliveryOf(&client.Lease{Delivery: &backends.Delivery{GitOrigin: origin, Secrets: secrets}})
		return err
	}
	expect.OK(t, deliver("https://git.example.com:8443", one))
	expect.Error(t, deliver("https://*.com", one), "origin")
	expect.Error(t, deliver("https://git.example.com", nil), "one secret")
}

func TestGitsHelperSendsNoFile(t *testing.T) {
	d := delivery{Delivery: backends.Delivery{
		Secrets: map[string]secret.Value{"FORGE_TOKEN": secret.New("t")}, Files: map[string]secret.Value{"FORGE_KEY": secret.New("private")},
	}}
	var reply strings.Builder
	expect.OK(t, answerGit(&reply, d))
	if !strings.Contains(reply.String(), "\npassword=t\n") || strings.Contains(reply.String(), "private") {
		t.Errorf("git is told %q", reply.String())
	}
}

func TestLeasesWithTheSameVariablesDoNotMix(t *testing.T) {
	onFD := fromEarlierIssuer(t, "vault", at{"host": "elsewhere"}, "username", "first", "password", "1")
	inVariables := fromEarlierIssuer(t, "vault", nil, "username", "second", "password", "2")
	env := environment{}
	err := handOver(&exec.Cmd{}, env, t.TempDir(), []LeaseRequest{{Call: broker.Call{Action: "a"}, FD: 3}, {Call: broker.Call{Action: "b"}}}, []delivery{onFD, inVariables})
	if err != nil || env["PGHOST"] != "" || env["PGUSER"] != "second" || env["ISSUER_FD3_PGUSER"] != "first" || env["ISSUER_FD3_PGHOST"] != "elsewhere" {
		t.Errorf("got %v, %v", env, err)
	}
}

func TestPostgresRoots(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("SSL_CERT_FILE", os.DevNull)
	t.Setenv("PGSSLROOTCERT", "")
	check := func(mode, want string) {
		t.Helper()
		if env := fromEarlierIssuer(t, "postgres", at{"sslmode": mode}).settings(); env["PGSSLROOTCERT"] != want {
			t.Errorf("%s gets %q, want %q", mode, env["PGSSLROOTCERT"], want)
		}
	}
	check("verify-full", os.DevNull)
	check("verify-ca", "")
	if err := os.MkdirAll(home+"/.postgresql/root.crt", 0o700); err != nil {
		t.Fatal(err)
	}
	check("verify-full", home+"/.postgresql/root.crt")
	t.Setenv("PGSSLROOTCERT", "chosen")
	check("verify-full", "")
}
