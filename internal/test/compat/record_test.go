package compat

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	dumpFile = "store.sql"
	// accessToken is that of the recorded account. It has no end, so that no refresh is ever due.
	accessToken = "access-token-of-alice" //nolint:gosec // It opens nothing.
	apiKey      = "api-key-of-alice"      //nolint:gosec // Nor does this.
)

// unportable is the lines of a dump that say nothing, or that an older PostgreSQL refuses.
var unportable = regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*|SET transaction_timeout .*|)\n`)

// record makes a fixture by using the real server. What is live in it lapses within seconds,
// so a new fixture is tested as it will be in years.
func record(t *testing.T, dir string, pg *testenv.Postgres) {
	var database, storeLine string
	if pg != nil {
		database = pg.URL(pg.NewDatabase(t))
		storeLine = "store: " + database + "\n"
	}
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"access_token":%q,"refresh_token":"refresh-token-of-alice","scope":"read"}`, accessToken)
	}))
	defer provider.Close()
	gateways := fmt.Sprintf(`  - {name: calendar, type: gateway, upstream: '%s', account: {authorize_url: '%[1]s', token_url: '%[1]s', client_id: x}}
  - {name: tracker, type: gateway, upstream: '%[1]s', account: {api_key: true}}
`, provider.URL)
	site := servertest.Start(t, servertest.Options{
		YAML:   storeLine + strings.Replace(servertest.Mail, "actions:\n", gateways+"actions:\n", 1) + "audit: {retention: 876000h, checkpoint_file: checkpoints}\n",
		Policy: servertest.PermitAll + `@id("ask") @approval permit (principal, action == Action::"thread.forward", resource);` + "\n",
	})
	expect.OK(t, site.Server.Accounts().Connect(t.Context(), "corp:alice", "calendar", "code", "verifier"))
	accounttest.ConnectKey(t, site.Server.Accounts(), "corp:alice", "tracker", apiKey)
	admin := func(path string, body object) {
		if status := site.Admin(t, http.MethodPost, path, body, nil); status != http.StatusOK {
			t.Errorf("%s answered %d", path, status)
		}
	}
	c, err := client.New(client.Config{URL: site.URL, OnApproval: func(call client.Call, id string) {
		if call.Command == "" { // The one call that has a command waits for consent.
			admin("/v1/admin/approvals/"+id, object{"decision": "approve", "reason": "checked"})
		}
	}})
	expect.OK(t, err)
	task := func(name string, call client.Call) (*client.Session, *client.Lease) {
		session, err := c.OpenSession(t.Context(), client.SessionOptions{
			PrincipalToken: site.Token(t, "corp:alice", "support"), AgentToken: site.Token(t, "fleet:"+name), Task: name, TTL: 5 * time.Second,
			OnAsk: func(context.Context, client.Question) client.Answer { return client.ForTurn },
		})
		expect.OK(t, err)
		turn, err := session.OpenTurn(t.Context(), client.TurnOptions{Intent: client.Limits{{Type: call.Action, Args: call.Args, Ask: call.Command != ""}}})
		expect.OK(t, err)
		lease, err := turn.Acquire(t.Context(), call)
		expect.OK(t, err)
		return session, lease
	}
	read := client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}
	completed, _ := task("completed", client.Call{Action: "thread.forward", Args: client.Args{"thread": "42", "to": "bob@example.com"}})
	_, err = completed.Complete(t.Context())
	expect.OK(t, err)
	task("revoked", client.Call{Action: read.Action, Args: read.Args, Command: "mail show 42"})
	admin("/v1/admin/revocations", object{"agent": "fleet:revoked", "reason": "misbehaved"})
	_, live := task("live", read)
	site.Stop()
	cfg, err := site.Load()
	expect.OK(t, err)
	st, err := server.OpenStore(t.Context(), cfg)
	expect.OK(t, err)
	writeSamples(t, st)
	expect.OK(t, st.Close())
	if pg != nil {
		dump := output(t, filepath.Join(filepath.Dir(pg.Psql), "pg_dump"), "--no-owner", database)
		site.Write(t, dumpFile, unportable.ReplaceAllString(dump, ""))
		settings, err := os.ReadFile(site.ConfigPath)
		expect.OK(t, err)
		site.Write(t, "issuer.yaml", strings.Replace(string(settings), storeLine, "", 1))
	}
	expect.OK(t, os.RemoveAll(filepath.Join(site.Dir, "data", "issuer.db.reserve"))) // It holds nothing.
	site.Write(t, "live-token", live.Token.Reveal())
	site.Write(t, "README", "The keys and secrets here were made for this test, and protect nothing. Never use them.\n")
	if t.Failed() {
		t.FailNow()
	}
	expect.OK(t, os.RemoveAll(dir))
	copyPrivately(t, dir, site.Dir)
}

// copyPrivately gives the copies the modes that git does not keep.
func copyPrivately(t *testing.T, to, from string) {
	expect.OK(t, os.MkdirAll(to, 0o700))
	entries, err := os.ReadDir(from)
	expect.OK(t, err)
	for _, entry := range entries {
		to, from := filepath.Join(to, entry.Name()), filepath.Join(from, entry.Name())
		if entry.IsDir() {
			copyPrivately(t, to, from)
			continue
		}
		text, err := os.ReadFile(filepath.Clean(from))
		expect.OK(t, err)
		expect.OK(t, os.WriteFile(to, text, 0o600)) //nolint:gosec // The test's own folders.
	}
}
