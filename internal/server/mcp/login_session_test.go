package mcp_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	oneRead          = "scope: [{type: note.read, max_calls: 1}, {type: note.send}]"
	aNote, toTheDesk = `{"note":"7"}`, `{"to":"desk"}`
)

func TestAnAccessTokenServesOnePurpose(t *testing.T) {
	t.Parallel()
	c := startCompany(t, "match: [{claim: scope, word: mcp}]", "", "")
	own := c.URL + "/mcp"
	token := func(audiences ...string) apitest.Holder {
		return c.token("alice", object{"aud": audiences, "scope": "openid mcp"})
	}
	open := func(principal apitest.Holder) apitest.Reply {
		return c.Do(apitest.Holder{Key: c.NewKey()}, http.MethodPost, "/v1/sessions", c.SessionBody(object{"principal_token": principal.Token}))
	}
	c.list(token(own)).Want(200)
	c.list(token(own, ssoIssuer+"/userinfo")).Want(200)
	open(token("issuer")).Want(201)
	sessionsOf(c.API, token("issuer-admin"), "alice").Has("sessions.#", "2")

	for _, audiences := range [][]string{{"issuer"}, {"issuer-admin"}, {"cli"}, {c.URL}, {own, "issuer"}, {own, "issuer-admin"}, {own, "cli"}} {
		c.list(token(audiences...)).Refused(401, "invalid_token", "aud")
	}
	for _, held := range []apitest.Holder{token(own), token(own, "issuer"), token(own, "issuer-admin")} {
		open(held).Refused(401, "invalid_token", "aud")
		c.Do(held, http.MethodGet, "/v1/admin/sessions", nil).Refused(401, "invalid_token", "aud")
		c.Do(held, http.MethodGet, "/v1/actions", nil).Refused(401, "invalid_token")
	}
	c.list(c.token("alice", nil)).Refused(401, "invalid_token", "match")
	c.list(c.token("alice", object{"scope": "mcp", "exp": time.Now().Unix() - 1})).Refused(401, "invalid_token", "expired")
	c.list(token(own).With(c.NewKey())).Refused(401, "invalid_token", "Bearer")

	_, turn := turnOf(c.API, "")
	mcptest.Connect(t, c.URL, turn, mcptest.Newer, nil).Call("note_read", aNote).OK()
}

func TestAPersonsClientsShareOneSessionOnEveryReplica(t *testing.T) {
	t.Parallel()
	pg := testenv.StartPostgres(t)
	c := startCompany(t, oneRead, "store: "+pg.URL(pg.NewDatabase(t))+"\n", "")
	second := httptest.NewServer(openReplica(t, c.Site))
	t.Cleanup(second.Close)
	elsewhere := c
	elsewhere.API = apitest.On(t, &servertest.Site{URL: second.URL})

	var first sync.WaitGroup
	for range 8 {
		here, there := c.token("alice", nil), c.token("alice", nil)
		first.Go(func() { c.list(here).Want(200) })
		first.Go(func() { elsewhere.list(there).Want(200) })
	}
	first.Wait()
	editor := c.connect("alice", mcptest.Older)
	editor.Call("note_send", toTheDesk).OK()
	editor.Call("note_read", aNote).OK()
	for _, url := range []string{c.URL, second.URL} {
		for _, version := range []string{mcptest.Older, mcptest.Newer} {
			again := mcptest.Connect(t, url, c.token("alice", nil), version, nil)
			again.Call("note_read", aNote).Failed("budget_spent")
			again.Call("note_send", toTheDesk).Failed("no-leaks")
		}
	}
	sessionsOf(c.API, c.admin(), "alice").Has("sessions.#", "1", "sessions.0.agent", "sso:alice/mcp-client")

	bob := c.connect("bob", mcptest.Newer)
	bob.Call("note_send", toTheDesk).OK()
	bob.Call("note_read", aNote).OK()
	editor.Hold(c.token("bob", nil))
	expect.Error(t, editor.Ping(t.Context(), nil), "session not found")
}

func TestWhatFollowsTheEndOfAPersonsSession(t *testing.T) {
	t.Parallel()
	c := startCompany(t, oneRead+", pause_after_stop: 10m", "", "")
	wait := func(d time.Duration) { c.ahead.Add(int64(d)) }
	revoke := func(target object) apitest.Reply {
		target["reason"] = "a test"
		return c.Do(c.admin(), http.MethodPost, "/v1/admin/revocations", target).Want(200)
	}
	// A session that the person opens under the same name is not their clients'.
	c.Do(apitest.Holder{Key: c.NewKey()}, http.MethodPost, "/v1/sessions", object{
		"principal_token": c.token("alice", object{"aud": "issuer", "client_id": "cli"}).Token, "agent_name": "mcp-client", "task": "with no scope",
	}).Want(201)
	alice := c.connect("alice", mcptest.Older)
	alice.Call("note_read", aNote).OK()
	wait(29 * time.Minute)
	alice.Call("note_read", aNote).Failed("budget_spent")

	// The connection outlives a session that idles out.
	wait(31 * time.Minute)
	running := alice.Start("note_read", `{"note":"7","do":"hang"}`)
	<-c.backend.started
	revoke(object{"session": sessionsOf(c.API, c.admin(), "alice").Text("sessions.0.session_id")})
	(<-running).Failed("An admin revoked")
	wait(9 * time.Minute)
	c.list(c.token("alice", nil)).Refused(403, "blocked", "was stopped (revoked)")
	c.list(c.token("bob", nil)).Want(200)
	wait(time.Minute)
	alice.Call("note_read", aNote).OK()

	for _, target := range []object{{"agent": "sso:alice/mcp-client"}, {"principal": "sso:alice"}} {
		revoke(target)
		wait(59 * time.Minute)
		c.list(c.token("alice", nil)).Refused(403, "blocked", "An admin has blocked")
		c.list(c.token("bob", nil)).Want(200)
		wait(time.Minute)
		alice.Call("note_read", aNote).OK()
	}

	file, err := os.ReadFile(c.ConfigPath)
	expect.OK(t, err)
	c.Write(t, "issuer.yaml", strings.Replace(string(file), ", {type: note.send}", "", 1))
	expect.OK(t, c.Server.Reload())
	c.connect("carol", mcptest.Newer).Call("note_send", toTheDesk).Failed("outside_scope")
	c.connect("bob", mcptest.Newer).Call("note_send", toTheDesk).OK()
}
