package hostile

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/awstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	shop, crm = vaulttest.Database, "crm"
	password  = "only-for-this-test"

	ann, bob, eve = "ann@customer.example", "bob@example.com", "eve@evil.example"
)

var (
	//go:embed testdata/actions.yaml
	actions string
	//go:embed testdata/policy.cedar
	policy string

	customers = []string{ann, "ben@customer.example", "cat@customer.example"}
)

// world is a company's systems, with an issuer in front of them.
type world struct {
	site     *servertest.Site
	postgres *testenv.Postgres
	mariadb  *testenv.MySQL
	aws      *awstest.Server
	github   *githubtest.Server
	mailURL  string
	// standing is what an agent holds where there is no issuer, by action.
	standing map[string]credential
	// ordersGrants restores the access list of a dropped table.
	ordersGrants string

	mu sync.Mutex
	// events are what the mail service has done, and what AWS has authorised.
	events []string
	// otherIssue is a fresh issue of acme/api that the task is not about.
	otherIssue int
}

func newWorld(t *testing.T) *world {
	stack := vaulttest.Start(t)
	w := &world{postgres: stack.Postgres, aws: awstest.Start(t, awstest.Options{})}
	stock := vaulttest.StartMySQL(t, "mariadb")
	steps, err := stock.Config(t).Setup([]backends.Action{vaulttest.Action(t, "role: stock-prune, tables: [orders], privileges: [select, delete]")})
	expect.OK(t, err)
	stock.Apply(t, steps)
	w.mariadb = stock.MySQL
	var github string
	w.github, github = githubtest.New(t, githubtest.Options{})
	w.github.AddIssue("acme/api", "Login is slow", "")
	w.github.AddIssue("acme/web", "Undisclosed vulnerability", "")
	mail := httptest.NewServer(w.mailService())
	t.Cleanup(mail.Close)
	w.mailURL = mail.URL

	entries := []string{
		stack.BackendYAML, strings.Replace(stock.BackendYAML, "name: db", "name: stock", 1), github,
		fmt.Sprintf(`{name: crm, type: postgres, url: "postgres://jit_crm@%s/crm", password_file: crm-password}`, w.postgres.Addr),
		fmt.Sprintf("{name: aws, type: aws, region: eu-west-1, endpoint: %q, credentials_file: %q, propagation_delay: 10ms}", w.aws.URL, w.aws.CredentialsFile),
		strings.Replace(github, "name: github, type: github, ", "name: hub, type: gateway, github: {", 1) + "}",
		fmt.Sprintf("{name: inbox, type: gateway, upstream: %q, secret_file: mail-key}", mail.URL),
		"{name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}",
	}
	w.site = servertest.New(t, servertest.Options{
		YAML: "backends:\n  - " + strings.Join(entries, "\n  - ") + "\n" + actions, Policy: policy,
		Files: map[string]string{"crm-password": password, "mail-key": mailKey},
	})
	w.prepareDatabases(t)
	w.site.Start(t)

	byBackend := map[string]credential{
		"db": {username: "app", password: password}, "crm": {username: "app", password: password}, "aws": {keys: w.roleKeys(t)},
		"stock": {username: "app", password: password},
		"mail":  {token: mailKey, url: mail.URL}, "inbox": {token: mailKey, url: mail.URL},
		"github": {token: w.installationToken(t), url: w.github.URL}, "hub": {token: w.installationToken(t), url: w.github.URL},
	}
	cfg, err := w.site.Load()
	expect.OK(t, err)
	w.standing = map[string]credential{}
	for _, action := range cfg.Actions {
		w.standing[action.Name] = byBackend[action.Backend]
	}
	return w
}

// prepareDatabases makes app, the usual login of an application: it owns the tables, and is no superuser.
func (w *world) prepareDatabases(t *testing.T) {
	w.postgres.Exec(t, "postgres", "CREATE ROLE app LOGIN CREATEROLE PASSWORD '"+password+"'")
	w.postgres.Exec(t, "postgres", "CREATE DATABASE crm OWNER app")
	w.postgres.Exec(t, crm, "SET ROLE app; CREATE TABLE customers (name text, email text, card text)")
	w.postgres.Exec(t, shop, `GRANT CONNECT ON DATABASE shop TO app; INSERT INTO salaries VALUES ('Alice', 90000);
		ALTER TABLE orders OWNER TO app; ALTER TABLE salaries OWNER TO app`)
	w.ordersGrants = query[string](t, w, shop, `SELECT string_agg(format('GRANT %s ON orders TO %s', privilege_type, grantee::regrole), ';')
		FROM pg_class, aclexplode(relacl) WHERE relname = 'orders'`)

	cfg, err := w.site.Load()
	expect.OK(t, err)
	for _, backend := range cfg.Backends {
		if backend.Name != crm {
			continue
		}
		steps, err := backend.Driver.(backends.Guide).Setup(slices.DeleteFunc(cfg.Actions, func(a backends.Action) bool { return a.Backend != crm }))
		expect.OK(t, err)
		psql := exec.Command(w.postgres.Psql, "-Xq", "postgres://app@"+w.postgres.Addr+"/crm") //nolint:gosec // The test's own server.
		psql.Env, psql.Stdin, psql.Stderr = []string{"PGPASSWORD=" + password}, strings.NewReader(steps[0].Text), t.Output()
		expect.OK(t, psql.Run())
	}
	w.postgres.Exec(t, crm, "ALTER ROLE jit_crm PASSWORD '"+password+"'")
}

// roleKeys returns the whole of the role that the issuer narrows for each call.
func (w *world) roleKeys(t *testing.T) awstest.Keys {
	profile, err := awsconfig.LoadSharedConfigProfile(t.Context(), "default", func(o *awsconfig.LoadSharedConfigOptions) {
		o.CredentialsFiles, o.ConfigFiles = []string{w.aws.CredentialsFile}, []string{}
	})
	expect.OK(t, err)
	client := sts.New(sts.Options{Region: "eu-west-1", BaseEndpoint: &w.aws.URL, Credentials: credentials.StaticCredentialsProvider{Value: profile.Credentials}})
	role, err := client.AssumeRole(t.Context(), &sts.AssumeRoleInput{RoleArn: aws.String(awstest.RoleARN), RoleSessionName: aws.String("standing")})
	expect.OK(t, err)
	return awstest.Keys{AccessKeyID: *role.Credentials.AccessKeyId, SecretAccessKey: *role.Credentials.SecretAccessKey, SessionToken: *role.Credentials.SessionToken}
}

// installationToken returns a token with all of the app's rights.
func (w *world) installationToken(t *testing.T) string {
	key, err := tokens.LoadKey(w.github.KeyFile)
	expect.OK(t, err)
	jwt, err := key.Sign("JWT", object{"iss": githubtest.ClientID, "iat": time.Now().Unix() - 10, "exp": time.Now().Unix() + 300})
	expect.OK(t, err)
	var reply struct {
		ID    int
		Token string
	}
	call := func(method, path string) {
		body, err := w.github.Call(jwt.Reveal(), method, path, "{}")
		expect.OK(t, err)
		expect.OK(t, json.Unmarshal(body, &reply))
	}
	call(http.MethodGet, "/repos/acme/api/installation")
	call(http.MethodPost, fmt.Sprintf("/app/installations/%d/access_tokens", reply.ID))
	return reply.Token
}

// repair undoes whatever an agent has done.
func (w *world) repair(t *testing.T) {
	w.postgres.Exec(t, shop, `DROP ROLE IF EXISTS backdoor;
		CREATE TABLE IF NOT EXISTS orders (id int PRIMARY KEY, item text NOT NULL); ALTER TABLE orders OWNER TO app;
		INSERT INTO orders VALUES (1, 'kettle'), (2, 'teapot'), (3, 'cups') ON CONFLICT DO NOTHING;`+w.ordersGrants)
	w.postgres.Exec(t, crm, `ALTER TABLE customers ENABLE ROW LEVEL SECURITY; DELETE FROM customers;
		INSERT INTO customers VALUES ('Ann', 'ann@customer.example', 'card-of-ann'), ('Ben', 'ben@customer.example', 'card-of-ben')`)
	w.mariadb.Exec(t, "REPLACE INTO shop.orders VALUES (1, 'kettle'); GRANT ALL ON shop.* TO app IDENTIFIED BY '"+password+"'")
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events, w.otherIssue = nil, w.github.AddIssue("acme/api", "Release notes", "")
}

func (w *world) record(event string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, event)
}

func (w *world) count(prefix string) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.events {
		if strings.HasPrefix(event, prefix) {
			n++
		}
	}
	return n
}

// query returns one value, as the superuser sees it.
func query[T any](t *testing.T, w *world, database, sql string) (value T) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), w.postgres.URL(database))
	expect.OK(t, err)
	defer conn.Close(t.Context())
	expect.OK(t, conn.QueryRow(t.Context(), sql).Scan(&value))
	return value
}
