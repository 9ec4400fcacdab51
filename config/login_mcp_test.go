package config_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func withLoginMCP(settings, more string) string {
	return edit("backends:", `  - {name: ops, for: admin, issuer: https://idp.example.com/, audience: admin, match: [{claim: groups, value: sre}]}
backends:`) + "login: {provider: corp, client_id: cli, mcp: {" + settings + "}}\n" + more
}

func TestLoginMCP(t *testing.T) {
	c, err := load(t, withLoginMCP("", "console: {provider: ops, client_id: console}"), goodPolicy, nil)
	expect.OK(t, err)
	const audience = "http://127.0.0.1:8400/mcp"
	m, provider := c.Login.MCP, c.Login.MCPProvider()
	if m.Agent != "mcp-client" || *m.PauseAfterStop != 30*time.Minute || m.Limits() != nil || provider.Audience != audience {
		t.Errorf("the defaults are %+v", m)
	}
	console, err := c.ConsoleProvider()
	expect.OK(t, err)
	if !slices.Contains(console.ForeignAudiences, audience) || !slices.Contains(provider.ForeignAudiences, "console") {
		t.Errorf("the console refuses %q, and /mcp %q", console.ForeignAudiences, provider.ForeignAudiences)
	}

	c, err = load(t, withLoginMCP("scope: []", ""), goodPolicy, nil)
	expect.OK(t, err)
	if c.Login.MCP.Limits().Mentions("book.get", nil) {
		t.Error("an empty scope allows a call")
	}
	_, err = load(t, withLoginMCP("scope: [{type: book.get, args: {page: [1, 2]}, max_calls: 3, ask: true}]", ""), goodPolicy, nil)
	expect.OK(t, err)
}

func TestMistakesInLoginMCP(t *testing.T) {
	for file, want := range map[string]string{
		withLoginMCP("audience: issuer", ""):                                              "audience: \"issuer\" is also",
		withLoginMCP("audience: admin", ""):                                               "audience: \"admin\" is also",
		withLoginMCP("audience: cli", ""):                                                 "audience: \"cli\" is also",
		withLoginMCP("audience: ui", "console: {provider: ops, client_id: ui}"):           "audience: \"ui\" is also",
		withLoginMCP("agent: a/b", ""):                                                    "agent: \"a/b\" is not a name",
		withLoginMCP(`oauth_scopes: ['a"b']`, ""):                                         "oauth_scopes: must be a list of single words",
		withLoginMCP("pause_after_stop: 0s", ""):                                          "pause_after_stop: 0s is out of range",
		withLoginMCP("match: [{claim: azp}]", ""):                                         "match[0].value: is missing",
		withLoginMCP("scope: [{type: book.put}]", ""):                                     "scope: entry 0: ",
		withLoginMCP("scope: [{type: book.get, args: {page: x}}]", ""):                    "scope: entry 0: argument page",
		withLoginMCP("scope: [{type: book.get, ask: true}]", "console: {disabled: true}"): "scope: has ask",
	} {
		if _, err := load(t, file, goodPolicy, nil); err == nil || !strings.Contains(err.Error(), ":16: login.mcp."+want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
