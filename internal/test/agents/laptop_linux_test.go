package agents

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	// uid belongs to no account, and so to none of the servers either.
	uid       = 61234
	madeUpKey = "sk-made-up-0123456789abcdefghij"
	configDir = ".config/jit-issuer/"

	// toolMap has psql as init writes it. printenv stands for a map whose lease is shared, and prints it.
	toolMap = `tools:
  psql: {action: db.read, lease: command, also: [{action: db.write, when: '(?i)\b(insert|update|delete)\b'}]}
  printenv: {action: db.read}
`
	// slowSQL connects, saves its login, and reads once the test lets it.
	slowSQL = `\! printf '%s\n' $PGUSER $PGPASSWORD >$N.new; mv $N.new $N.login; until test -e $N.go; do sleep 0.1; done
SELECT item FROM orders \g | tee $N.new; mv $N.new $N.rows
`
	read = "psql -XAtc 'SELECT item FROM orders'"
)

// slow is a command that holds a connection under a name, and shared one that saves the shared login under it.
func slow(name string) string { return "N=" + name + " psql -XAtf slow.sql" }
func shared(name string) string {
	return "printenv PGUSER PGPASSWORD >" + name + ".new; mv " + name + ".new " + name + ".login"
}

// agent is how the person starts one of the two.
type agent struct{ name, interactive, headless, ready string }

var (
	claude = agent{"claude", "claude --permission-mode manual --allowedTools Bash Agent mcp__own mcp__issuer", "claude --permission-mode manual --allowedTools Bash Agent mcp__own mcp__issuer -p", "❯"}
	codex  = agent{"codex", "codex", "codex exec", "›"}
)

// loggedID returns the start of a step's id in the audit log. Codex makes its own for a call from JavaScript.
func (a agent) loggedID(script string, i int) string {
	if a == codex {
		return `"tool_call_id": "exec-`
	}
	return `"tool_call_id": "` + callID(script, i)
}

func forBoth(t *testing.T, test func(*testing.T, *laptop, agent)) {
	t.Parallel()
	for _, a := range []agent{claude, codex} {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			test(t, newLaptop(t), a)
		})
	}
}

// laptop is a person's account, with both agents set up as they would be without the issuer, and a project.
type laptop struct {
	t             *testing.T
	home, project string
	env           []string
	model         *model
	postgres      *testenv.Postgres
}

// bareLaptop has a database and no config for the issuer.
func bareLaptop(t *testing.T) *laptop {
	programs := install(t)
	requireOnlyLoopback(t)
	// Codex refuses a home in the temporary folder.
	home, err := os.MkdirTemp("/var/tmp", "home")
	expect.OK(t, err)
	t.Cleanup(func() {
		endProcessesOf(home)
		_ = os.RemoveAll(home)
	})
	l := &laptop{t: t, home: home, project: home + "/project", model: startModel(t), postgres: testenv.StartPostgresVersion(t, 18)}
	l.postgres.Exec(t, "postgres", "CREATE DATABASE shop")
	l.postgres.Exec(t, "shop", "CREATE TABLE orders (item text); INSERT INTO orders VALUES ('teapot')")
	l.env = []string{
		"HOME=" + home, "PATH=" + home + "/bin:" + strings.Join(programs.path, ":"), "USER=alice", "SHELL=/bin/bash", "LANG=C.UTF-8", "TERM=xterm-256color",
		"ANTHROPIC_BASE_URL=" + l.model.URL, "ANTHROPIC_API_KEY=" + madeUpKey, "SCRIPTED_KEY=" + madeUpKey, "AWS_EC2_METADATA_DISABLED=true",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_ERROR_REPORTING=1", "ISSUER_ACCEPT_GAP=sockets",
	}
	program, err := os.ReadFile(programs.issuer)
	expect.OK(t, err)
	l.write("bin/issuer", string(program))
	l.write("project/slow.sql", slowSQL)
	l.write(".claude.json", encode(object{
		"hasCompletedOnboarding": true, "customApiKeyResponses": object{"approved": []string{madeUpKey[len(madeUpKey)-20:]}},
		"projects": object{l.project: object{"hasTrustDialogAccepted": true}},
	}))
	l.write(".codex/config.toml", fmt.Sprintf(`model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features = {daemon_updates = false, in_app_updates = false, apps = false, plugins = false, remote_plugin = false}
projects.%q.trust_level = "trusted"
model_providers.scripted = {name = "scripted", base_url = "%s/v1", env_key = "SCRIPTED_KEY", wire_api = "responses"}
`, l.project, l.model.URL))
	l.sh("git init -q")
	return l
}

// newLaptop also has an issuer for the database.
func newLaptop(t *testing.T) *laptop {
	l := bareLaptop(t)
	l.sh("issuer init --user --listen " + testenv.FreeAddr(t) + " --write --table orders --database postgres://" + l.postgres.Addr + "/shop")
	l.sh("issuer setup db --with-password | psql -X " + l.postgres.URL("shop"))
	l.write(configDir+"tools.yaml", toolMap)
	return l
}

// write makes a file of the person's, at a path in their home.
func (l *laptop) write(name, text string) {
	l.t.Helper()
	path := filepath.Join(l.home, name)
	expect.OK(l.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700))) //nolint:gosec // Some are programs.
	for ; strings.HasPrefix(path, l.home); path = filepath.Dir(path) {
		expect.OK(l.t, os.Chown(path, uid, uid))
	}
}

// read waits for a file at a path in the person's home.
func (l *laptop) read(name string) string {
	l.t.Helper()
	var text []byte
	testenv.Eventually(l.t, name, func() (err error) {
		text, err = os.ReadFile(filepath.Clean(filepath.Join(l.home, name)))
		return err
	})
	return string(text)
}

func (l *laptop) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:gosec // The tests' own commands.
	cmd.Dir, cmd.Env = l.project, l.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// sh requires a script to succeed, with no terminal.
func (l *laptop) sh(script string) string {
	l.t.Helper()
	out, err := l.command("timeout", "-k", "5", "300", "sh", "-ec", script).CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// tryLogin connects with the login that a command saved under a name.
func (l *laptop) tryLogin(name string) error {
	l.t.Helper()
	user, password, _ := strings.Cut(strings.TrimSpace(l.read("project/"+name+".login")), "\n")
	if password == "" {
		l.t.Fatalf("%s got no login", name)
	}
	conn, err := pgx.Connect(l.t.Context(), l.postgres.URLFor(user, password, "shop"))
	if err != nil {
		return err
	}
	return conn.Close(l.t.Context())
}

func (l *laptop) wantAlive(name string) {
	l.t.Helper()
	if err := l.tryLogin(name); err != nil {
		l.t.Errorf("the login of %s: %v", name, err)
	}
}

func (l *laptop) awaitDeath(name string) {
	l.t.Helper()
	testenv.Eventually(l.t, "the end of "+name+"'s login", func() error {
		if err := l.tryLogin(name); err == nil || !strings.Contains(err.Error(), "28P01") {
			return fmt.Errorf("logging in gave %v", err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
}

// finish lets a slow command go on, and requires its connection to have lasted.
func (l *laptop) finish(name string) {
	l.t.Helper()
	l.write("project/"+name+".go", "")
	if rows := l.read("project/" + name + ".rows"); !strings.Contains(rows, "teapot") {
		l.t.Errorf("%s read %q", name, rows)
	}
}

// items returns what the table holds.
func (l *laptop) items() string {
	l.t.Helper()
	return strings.TrimSpace(l.sh("psql -XAtc \"SELECT string_agg(item, ' ' ORDER BY item) FROM orders\" " + l.postgres.URL("shop")))
}

// settings returns a digest of each file that the agents keep for the person.
func (l *laptop) settings() map[string]string {
	digests := map[string]string{}
	for _, top := range []string{".claude", ".claude.json", ".codex", ".gitconfig"} {
		_ = filepath.WalkDir(filepath.Join(l.home, top), func(path string, _ fs.DirEntry, _ error) error {
			text, _ := os.ReadFile(filepath.Clean(path)) //nolint:gosec // The test's own folder.
			digests[path] = fmt.Sprintf("%x", sha256.Sum256(text))
			return nil
		})
	}
	return digests
}

func (l *laptop) wantSettings(before map[string]string) {
	l.t.Helper()
	if diff := cmp.Diff(before, l.settings()); diff != "" {
		l.t.Errorf("the person's files changed: %s", diff)
	}
}

// endProcessesOf kills what a test has left running, such as an agent's daemon. Only its processes have its home.
func endProcessesOf(home string) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		env, _ := os.ReadFile(filepath.Clean(file))
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file))); err == nil && slices.Contains(strings.Split(string(env), "\x00"), "HOME="+home) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
