package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// tracker is an issuer with an HTTP tool that names the owner of each person's key.
type tracker struct {
	*apitest.API
	site *servertest.Site
}

func startTracker(t *testing.T, settings string) tracker {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		owner, known := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer the-key-of-")
		if !known {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "tickets of ", owner) //nolint:gosec // No browser reads it.
	}))
	t.Cleanup(upstream.Close)
	site := servertest.Start(t, servertest.Options{YAML: fmt.Sprintf(`backends: [{name: tracker, type: gateway, upstream: %q, account: {api_key: true}}]
actions: [{name: tickets, backend: tracker, grant: {method: GET, path: /tickets}}]
`, upstream.URL) + settings})
	return tracker{apitest.On(t, site), site}
}

func (a tracker) link(person string) string {
	return a.site.URL + "/console/accounts/tracker?for=corp%3A" + person
}

func (a tracker) paste(t *testing.T, person, key string) {
	accounttest.ConnectKey(t, a.site.Server.Accounts(), "corp:"+person, "tracker", key)
}

// connectingUser's client sends each link that it is given to shown, and gives the same answer to all.
type connectingUser struct {
	*mcptest.Client
	session apitest.Holder
	shown   chan string
}

// connect returns a client that offers only forms if answer is "".
func (a tracker) connect(t *testing.T, person, version, answer string) connectingUser {
	u := connectingUser{session: a.OpenSession(object{"principal_token": a.JWT("corp:" + person)}), shown: make(chan string, 64)}
	offered := &sdk.ElicitationCapabilities{URL: &sdk.URLElicitationCapabilities{}}
	if answer == "" {
		offered = &sdk.ElicitationCapabilities{Form: &sdk.FormElicitationCapabilities{}}
	}
	u.Client = mcptest.Connect(t, a.site.URL, a.OpenTurn(u.session, nil), version, &sdk.ClientOptions{
		Capabilities: &sdk.ClientCapabilities{Elicitation: offered},
		ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			u.shown <- r.Params.URL
			return &sdk.ElicitResult{Action: answer}, nil
		},
	})
	return u
}

// wasShown waits for one link, and requires it to be the only one.
func (u connectingUser) wasShown(t *testing.T, link string) {
	t.Helper()
	mcptest.Eventually(t, "a link is shown", func() bool { return len(u.shown) > 0 })
	if got := <-u.shown; got != link || len(u.shown) > 0 {
		t.Errorf("the user was shown %s and %d more, want %s", got, len(u.shown), link)
	}
}

func TestACallThatLacksAnAccount(t *testing.T) {
	t.Parallel()
	a := startTracker(t, "")
	for _, version := range []string{"2025-11-25", mcptest.Newer} {
		run := func(name string, test func(t *testing.T, person string)) {
			t.Run(version+" "+name, func(t *testing.T) {
				t.Parallel()
				test(t, strings.ReplaceAll(name, " ", "-")+version)
			})
		}
		run("goes on once it is connected", func(t *testing.T, person string) {
			u := a.connect(t, person, version, "accept")
			result := u.Start("tickets", "{}")
			u.wasShown(t, a.link(person))
			mcptest.Eventually(t, "the call waits", func() bool {
				return len(records(t, a.API, u.session.Session, audit.Denied)) == map[bool]int{false: 1, true: 2}[version == mcptest.Newer]
			})
			a.paste(t, person, "the-key-of-"+person)
			(<-result).OK("tickets of " + person)
		})
		for name, answer := range map[string]string{"is refused if the user declines": "decline", "is refused without URL elicitation": ""} {
			run(name, func(t *testing.T, person string) {
				u := a.connect(t, person, version, answer)
				refused := u.Call("tickets", "{}").Failed(" "+a.link(person)+" ", "(account_not_connected)")
				if refused.Meta[api.MCPConnectKey] != a.link(person) || len(u.shown) != min(len(answer), 1) {
					t.Errorf("got %v, after %d questions", refused.Meta, len(u.shown))
				}
				a.paste(t, person, "the-key-of-"+person)
				u.Call("tickets", "{}").OK("tickets of " + person)
			})
		}
		run("shows the link for a revoked key", func(t *testing.T, person string) {
			a.paste(t, person, "a-key-that-was-revoked")
			u := a.connect(t, person, version, "accept")
			if state := u.Call("tickets", "{}").Failed(a.link(person)).Lease("state"); state != "ended" {
				t.Errorf("its lease is %q", state)
			}
			u.wasShown(t, a.link(person))
			a.paste(t, person, "the-key-of-"+person)
			u.Call("tickets", "{}").OK("tickets of " + person)
		})
	}
}

func TestTheWaitForAnAccountIsBounded(t *testing.T) {
	t.Parallel()
	t.Run("in time", func(t *testing.T) {
		t.Parallel()
		a := startTracker(t, "approvals: {timeout: 1s}")
		a.connect(t, "alice", mcptest.Newer, "accept").Call("tickets", "{}").Failed(a.link("alice"))
	})
	t.Run("in number, and by the turn", func(t *testing.T) {
		t.Parallel()
		a := startTracker(t, "")
		u := a.connect(t, "alice", "2025-11-25", "accept")
		var waiting []<-chan mcptest.Result
		for range 16 {
			waiting = append(waiting, u.Start("tickets", "{}"))
			u.wasShown(t, a.link("alice"))
		}
		u.Call("tickets", "{}").Failed(a.link("alice"))
		u.Hold(a.OpenTurn(u.session, nil))
		for _, result := range waiting {
			(<-result).Failed("(turn_ended)")
		}
		result := u.Start("tickets", "{}")
		u.wasShown(t, a.link("alice"))
		a.paste(t, "alice", "the-key-of-alice")
		(<-result).OK("tickets of alice")
	})
}

func TestTheTypeScriptSDKShowsTheLink(t *testing.T) {
	t.Parallel()
	n, a := installNode(t), startTracker(t, "")
	// It stands in for the person at the page.
	browser := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { a.paste(t, "alice", "the-key-of-alice") }))
	defer browser.Close()
	connect, _, _ := strings.Cut(page.Example(t, "client.listTools"), "const { tools }")
	const call = `console.log((await client.callTool({ name: "tickets", arguments: {} })).content[0].text); await client.close();`
	for name, script := range map[string]string{
		"plain.mjs": connect + call,
		"url.mjs": strings.Replace(connect, `"1.0.0" }`, `"1.0.0" }, { capabilities: { elicitation: { url: {} } } }`, 1) + `
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
client.setRequestHandler(ElicitRequestSchema, async ({ params }) => {
  console.log("open", params.url);
  await fetch(process.env.BROWSER_URL);
  return { action: "accept" };
});
` + call,
	} {
		expect.OK(t, os.WriteFile(filepath.Join(n.dir, name), []byte(script), 0o600))
	}
	_, turn := bearerTurn(a.API)
	env := []string{"ISSUER_URL=" + a.URL, "TURN_TOKEN=" + turn.Token, "BROWSER_URL=" + browser.URL}
	n.run("node plain.mjs", env, " "+a.link("alice")+" ", "(account_not_connected)")
	n.run("node url.mjs", env, "open "+a.link("alice")+"\ntickets of alice")
}
