package harness_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	teamPage = docstest.Page("guides/team.md")
	// browserScript signs $PERSON in at the test provider, and follows it back to `issuer login`.
	browserScript = `#!/bin/sh
jar=$(mktemp -p "$(dirname "$0")")
curl -sL -b "$jar" -c "$jar" "$(curl -sL -c "$jar" -o /dev/null -w '%{url_effective}' "$1")?login=$PERSON"
`
	mcpVersion = "2026-07-28"
	loginFile  = ".config/jit-issuer/login/principal.json"
)

// startProvider runs a provider with the clients of the guide.
func startProvider(t *testing.T) *oidctest.Provider {
	opts := oidctest.Options{Groups: map[string][]string{"alice": {"dev"}, "bob": {"dev"}, "dana": {"sre"}}}
	for _, id := range []string{"issuer-cli", "issuer-admin-cli"} {
		registered := oidctest.Client{}
		expect.OK(t, json.Unmarshal([]byte(teamPage.Examples(t, "json")[0]), &registered))
		maps.Copy(registered, oidctest.Client{"client_id": id})
		opts.Clients = append(opts.Clients, registered)
	}
	provider := oidctest.New(t)
	provider.Start(t, opts)
	return provider
}

// newPerson returns a user with a browser, an empty home and an empty working folder.
func newPerson(t *testing.T, name string, path ...string) *user {
	u, browser := newUser(t, nil, path...), filepath.Join(t.TempDir(), "browser")
	expect.OK(t, os.WriteFile(browser+".txt", []byte(browserScript), 0o600))
	u.env = append(u.env, "BROWSER="+browser, "PERSON="+name)
	u.sh(0, `install "$BROWSER.txt" "$BROWSER"`) // A file that this process has written may be busy.
	return u
}

func TestTheTeamGuide(t *testing.T) {
	t.Parallel()
	provider, postgres, addr := startProvider(t), testenv.StartPostgres(t), testenv.FreeAddr(t)
	postgres.Exec(t, "postgres", "CREATE DATABASE shop")
	postgres.Exec(t, "shop", "CREATE TABLE orders AS SELECT generate_series(1, 731) AS id")
	bin := filepath.Dir(postgres.Psql)
	local := strings.NewReplacer(
		"https://issuer.example.com", "http://"+addr, "127.0.0.1:8400", addr, "https://idp.example.com", provider.URL,
		"postgres://postgres@db.example.com/shop", "'"+postgres.URL("shop")+"'", "db.example.com", postgres.Addr,
		" -- psql", readable(t, bin)+"psql", " -- claude", " --agent claude"+readable(t, bin)+"sh", // A shell plays the agent.
	)
	example := func(phrase string) string { return local.Replace(teamPage.Example(t, phrase)) }
	follow := func(u *user, command, output string) {
		t.Helper()
		if got := u.sh(0, example(command)); !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(example(output)), "…", ".*")).MatchString(got) {
			t.Errorf("%s printed\n%s", command, got)
		}
	}

	host := newUser(t, nil, bin)
	for name, phrase := range map[string]string{"issuer.yaml": "providers:", "policy.cedar": "permit", "tools.yaml": "tools:"} {
		expect.OK(t, os.WriteFile(filepath.Join(host.work, name), []byte(example(phrase)), 0o600))
	}
	setup, _, _ := strings.Cut(example("issuer serve"), "\nissuer serve")
	host.sh(0, setup)
	host.start("issuer serve 2>log")
	host.sh(0, "for i in $(seq 600); do curl -so /dev/null "+addr+"/healthz && exit; sleep 0.05; done; cat log; exit 1")

	alice, bob, dana := newPerson(t, "alice", bin), newPerson(t, "bob", bin), newPerson(t, "dana", bin)
	follow(alice, "issuer login https", "Signed in")
	bob.sh(0, example("issuer login https"), "corp:bob")
	alices, bobs := alice.start(example("issuer run")), bob.start(example("issuer run"))
	const query = "psql -XAtc 'SELECT count(*) FROM orders' 2>&1 | tail -1"
	wantIn(t, alices.ask(query), "731")
	wantIn(t, bobs.ask(query), "731")
	alice.sh(0, example("issuer exec"), "731")
	alice.edit(mcpVersion, "issuer mcp").call("orders_read", `{"sql": "SELECT count(*) FROM orders"}`, "731")

	dana.sh(0, example("issuer login https"))
	dana.sh(121, example("issuer exec"), "policy_denied")
	dana.sh(1, "issuer admin sessions", "issuer login --admin http://"+addr)
	alice.sh(1, "issuer login --admin http://"+addr, "but the issuer did not")
	dana.sh(0, example("issuer login --admin"), "as ops:dana", "corp:alice/claude", "corp:alice/exec", "corp:alice/mcp")
	wantIn(t, alices.ask(query), "session_ended")
	wantIn(t, bobs.ask(query), "731")
	alice.sh(121, example("issuer run"), "blocked")

	follow(alice, "issuer logout", "Signed out")
	alice.sh(125, example("issuer exec"), "no turn")
	alice.sh(0, "issuer logout; ! grep -r eyJ ~", "not signed in")
	dana.sh(1, "issuer logout --admin; issuer admin sessions", "Signed out of http://"+addr+" as ops:dana", "never an admin's")
	bob.sh(0, example("issuer exec"), "731")
}

// team is an issuer at which people sign in.
type team struct {
	*servertest.Site
	provider *oidctest.Provider
}

func (team team) signedIn(t *testing.T, name string, env ...string) *user {
	u := newPerson(t, name)
	u.site, u.env = team.Site, append(u.env, env...)
	u.sh(0, "issuer login "+team.URL, "as sso:"+name)
	return u
}

func TestLogin(t *testing.T) {
	t.Parallel()
	team := team{provider: startProvider(t)}
	team.Site = servertest.Start(t, servertest.Options{
		Providers: fmt.Sprintf("  - {name: sso, for: principal, issuer: %q, audience: issuer}\n"+
			"  - {name: sre, for: admin, issuer: %[1]q, audience: admins, match: [{claim: groups, value: sre}]}\n", team.provider.URL),
		YAML: `login: {provider: sso, client_id: issuer-cli, scopes: [groups], admin: {provider: sre, client_id: issuer-admin-cli}}
backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - {name: forge, type: gateway, upstream: "http://127.0.0.1:1", secret_file: mail-secret}
actions:
  - {name: contacts.read, backend: mail}
  - {name: repo.read, backend: forge, grant: {git: {repo: acme/api}}}
  - {name: health.read, backend: forge, grant: {requests: [{method: GET, path: /health}]}}
`})
	// The cases intercept the one provider and edit the one tool map, so they run in turn.
	t.Run("it is hidden", team.testHidden)
	t.Run("what goes before it", team.testPrecedence)
	t.Run("the tool map", team.testToolMap)
	t.Run("refreshing", team.testRefreshing)
}

func (team team) testHidden(t *testing.T) {
	usual, moved := team.signedIn(t, "dana"), newPerson(t, "dana")
	usual.sh(0, "issuer login --admin "+team.URL+"; echo public > ~/notes; issuer admin sessions")
	const nested = `unset ISSUER_BROKER; PATH=/usr/bin:/bin; export HOME=$1
		for command in "run -- true" "exec --action contacts.read -- true" "admin sessions" logout "login $2"; do "$0" $command || :; done`
	for _, wrapper := range []string{"issuer run", "issuer exec --action contacts.read"} {
		usual.sh(1, "cd; "+wrapper+" -- cat notes "+loginFile, "public", loginFile+": Permission denied")
		usual.sh(2, "cd; "+wrapper+" -- sh -c ': > "+loginFile+"'", "Permission denied")
		out := usual.sh(0, fmt.Sprintf("cd; %s --read %s -- sh -c '%s' %[2]s ~ %[4]s", wrapper, binary(t), nested, team.URL))
		if n := strings.Count(out, "login is hidden from agents"); n != 6 {
			t.Errorf("%s: %d refusals, want one for each command and a second for logout:\n%s", wrapper, n, out)
		}
	}

	moved.env = append(moved.env, "XDG_CONFIG_HOME="+moved.work+"/.config")
	moved.sh(1, "echo public > notes; issuer login "+team.URL+"; test -s "+loginFile+"; issuer run -- cat notes "+loginFile, "public", "Permission denied")
	moved.site = team.Site
	harnessed, _ := moved.withTurn(nil)
	harnessed.sh(1, "unset XDG_CONFIG_HOME; issuer exec --action contacts.read -- cat notes "+loginFile, "public", "Permission denied")

	// This server is no MCP server, so the import fails once it has run.
	moved.sh(0, `mkdir out; echo "cat $PWD/notes $PWD/`+loginFile+` > $PWD/out/seen 2>&1" > ~/probe.sh
		issuer import mcp --name probe --read "$PWD" --write "$PWD/out" -- sh ~/probe.sh || cat out/seen`, "public", loginFile+": Permission denied")
}

func (team team) testPrecedence(t *testing.T) {
	u := team.signedIn(t, "erin")
	lastSession := func(want ...string) {
		t.Helper()
		var listed json.RawMessage
		team.Admin(t, http.MethodGet, "/v1/admin/sessions?limit=1", nil, &listed)
		wantIn(t, string(listed), want...)
	}
	token := u.sh(0, "issuer exec --action contacts.read -- printenv ISSUER_ACCESS_TOKEN")
	u.awaitDeath(strings.TrimSpace(token))
	lastSession(`"sso:erin/exec"`, `"completed"`)

	team.Write(t, "principal", team.Token(t, "corp:alice").Reveal())
	team.Write(t, "agent", team.Token(t, "fleet:mailbot").Reveal())
	run := "issuer run --scope contacts.read --agent-token-file " + team.Dir + "/agent "
	u.sh(0, run+"-- true")
	lastSession(`"sso:erin"`, `"fleet:mailbot"`)
	u.sh(0, run+"--url "+team.URL+" --principal-token-file "+team.Dir+"/principal -- true")
	lastSession(`"corp:alice"`)
	u.sh(125, run+"--login --principal bob -- true", "keep one")
	u.sh(125, "ISSUER_URL=http://127.0.0.1:1 issuer run -- true", "is not sent to")
	u.sh(125, "ISSUER_TURN_TOKEN_FILE= issuer exec --action contacts.read -- true", "no turn")
	u.sh(125, "issuer run --agent 'my agent' -- true", "name the agent with --agent")

	// A config goes first if it is named.
	initHere := "issuer init --listen " + testenv.FreeAddr(t) + "; "
	const actions = "issuer run --scope thread.read -- issuer actions"
	u.sh(125, "mkdir deep; cd deep; "+initHere+actions, "may have written ./issuer.yaml")
	u.sh(0, "cd deep; ISSUER_CONFIG=issuer.yaml "+actions, "thread.read")
	u.sh(0, "cd deep; issuer run --login -- issuer actions", "contacts.read")
	u.sh(0, "cd deep; issuer logout; "+actions, "thread.read")
}

func (team team) testToolMap(t *testing.T) {
	u := team.signedIn(t, "alice")
	u.sh(0, "issuer run -- issuer actions", "has no tool map", "contacts.read", "repo.read")
	team.Write(t, "tools.yaml", "tools:\n  printenv: {action: contacts.read}\n  git: {action: repo.read}\nagents:\n  sh: {set: {FROM: issuer}}\n")
	defer os.Remove(filepath.Join(team.Dir, "tools.yaml"))
	const show = ` -- sh -c 'printenv ISSUER_ACCESS_TOKEN; echo "<$FROM> $ISSUER_ORIGIN_GIT $GIT_EXEC_PATH"'`
	u.sh(0, "issuer run"+show, "eyJ", "<> http://127.0.0.1:1 /", "/git-core")
	u.sh(0, "echo 'agents: {sh: {set: {FROM: me}}}' > ~/mine.yaml; issuer run --tools ~/mine.yaml"+show, "eyJ", "<me>")
}

func (team team) testRefreshing(t *testing.T) {
	u := team.signedIn(t, "bob")
	const (
		expire = `sed -i 's/"renew_at":"[0-9]*/"renew_at":"2001/' ~/` + loginFile + "; "
		use    = "issuer exec --action contacts.read -- echo works"
	)
	var refreshes atomic.Int32
	var down atomic.Bool
	team.provider.Intercept(func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		if r.URL.Path == "/token" {
			refreshes.Add(1)
		}
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		provider.ServeHTTP(w, r)
	})
	defer team.provider.Intercept(nil)
	out := u.sh(0, expire+"cp ~/"+loginFile+" ~/spent; for i in 1 2 3 4 5 6 7 8; do "+use+" & done; wait")
	if strings.Count(out, "works") != 8 || refreshes.Load() != 1 {
		t.Errorf("8 processes made %d refreshes:\n%s", refreshes.Load(), out)
	}
	down.Store(true)
	if out := u.sh(120, expire+"issuer run -- true", "is kept"); strings.Contains(out, "issuer login") {
		t.Errorf("an outage asks for a sign-in: %s", out)
	}
	down.Store(false)
	u.sh(0, use, "works")
	u.sh(125, "cp ~/spent ~/"+loginFile+"; "+use, "run: issuer login "+team.URL)

	// An editor's server needs no restart after the sign-in.
	editor := u.edit(mcpVersion, "issuer mcp")
	wantIn(t, editor.names(), "run: issuer login")
	u.sh(0, "issuer login "+team.URL)
	wantIn(t, editor.names(), "health_read")
	down.Store(true)
	u.sh(1, "issuer logout", "removed but not revoked", "answered 502")
}
