package cli

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func init() {
	// shop starts PostgreSQL with the tables orders, items and salaries, and sets $DATABASE. psql finds the password of
	// $ADMIN, who owns them and is no superuser, in $HOME/.pgpass.
	scriptCommands["shop"] = func(ts *testscript.TestScript, _ bool, _ []string) {
		t := scriptTest(ts)
		pg := testenv.StartPostgres(t)
		pg.Exec(t, "postgres", "CREATE ROLE alice LOGIN CREATEROLE PASSWORD 'open-sesame'; CREATE ROLE app LOGIN PASSWORD 'of-the-app'")
		pg.Exec(t, "postgres", "CREATE DATABASE shop OWNER alice")
		pg.Exec(t, "shop", `SET ROLE alice; CREATE TABLE orders AS SELECT 'teapot' AS item;
			CREATE TABLE items AS SELECT 'kettle' AS name; CREATE TABLE salaries (amount int)`)
		ts.Check(os.WriteFile(filepath.Join(ts.Getenv("HOME"), ".pgpass"), []byte("*:*:*:alice:open-sesame\n*:*:*:app:of-the-app\n"), 0o600))
		ts.Setenv("DATABASE", "postgres://"+pg.Addr+"/shop")
		ts.Setenv("DATABASE_ADDR", pg.Addr)
		ts.Setenv("ADMIN", "alice")
		ts.Setenv("PATH", ts.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(pg.Psql))
	}
	// printed-step WORD SUFFIX saves the last command's printed step that has WORD, with SUFFIX, as $WORK/step.sh.
	scriptCommands["printed-step"] = func(ts *testscript.TestScript, _ bool, args []string) {
		for line := range strings.Lines(ts.ReadFile("stdout")) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "issuer ") && strings.Contains(line, args[0]) {
				ts.Check(os.WriteFile(filepath.Join(ts.Getenv("WORK"), "step.sh"), []byte(line+" "+args[1]), 0o600))
				return
			}
		}
		ts.Fatalf("no printed step has %q", args[0])
	}
	// app-key sets $APP_KEY to a key as GitHub gives it.
	scriptCommands["app-key"] = func(ts *testscript.TestScript, _ bool, _ []string) {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		ts.Check(err)
		ts.Setenv("APP_KEY", filepath.Join(ts.Getenv("WORK"), "downloaded.pem"))
		ts.Check(os.WriteFile(ts.Getenv("APP_KEY"), pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600))
	}
}

func TestInitMapsWritesToTheWriteAction(t *testing.T) {
	dir := t.TempDir()
	runShell(t, dir, testenv.FreeAddr(t), "issuer init --ask --repo acme/api --bucket reports --database postgres://db.example.com/shop --table orders")
	file, err := toolmap.Read(filepath.Join(dir, toolmap.FileName))
	expect.OK(t, err)
	for level, commands := range map[string][]string{
		"read": {
			"psql", "psql -c SELECT updated_at FROM orders WHERE kind = 'update'", `psql -c \copy orders to out.csv`, "psql -c COPY (SELECT * FROM orders) TO STDOUT",
			"git fetch origin", "git clone https://example.com/acme/push", "git -C pusher pull",
			"gh pr list", "gh issue view 3 --comments", "gh pr checkout 3", "gh repo clone acme/api", "gh api repos/acme/api/issues --paginate",
			"gh api graphql -f query={viewer{login}}", "gh pr list --search close",
			"aws s3 ls s3://reports/", "aws s3 cp s3://reports/a.csv .", "aws s3 sync --quiet s3://reports out", "aws s3api get-object --bucket reports --key a a",
		},
		"write": {
			"psql -c insert into orders values (1)", "psql -c UPDATE\norders\nSET item = 'x'", "psql -c WITH x AS (DELETE FROM orders RETURNING *) TABLE x",
			`psql -c \copy orders (item) from in.csv`, "psql -c SELECT * FROM orders FOR UPDATE",
			"git push", "git -C my dir push origin main", "git lfs pre-push origin",
			"gh pr create --fill", "gh -R acme/api issue comment 3 -b hi", "gh pr -R acme/api merge", "gh api -X PATCH repos/acme/api/issues/3",
			"gh api repos/acme/api/issues -f title=x", "gh api graphql -f query=\nmutation {x}",
			"aws s3 cp a.csv s3://reports/", "aws s3 cp - s3://reports/a", "aws --no-cli-pager s3 sync --quiet out --delete s3://reports",
			"aws s3 cp s3://reports/a s3://reports/b", "aws s3api put-object --bucket reports --key a",
		},
	} {
		for _, command := range commands {
			args := strings.Split(command, " ")
			choice, err := file.Tools[args[0]].Choose("", args[1:], func(string) bool { return true })
			expect.OK(t, err)
			if !strings.HasSuffix(choice.Action, level) || choice.Ask != (level == "write") || !file.Tools[args[0]].PerCommand() {
				t.Errorf("%q gets %+v, want to %s with a lease of its own", command, choice, level)
			}
		}
	}
}
