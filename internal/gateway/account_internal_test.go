package gateway

import (
	"testing"

	"github.com/jitissuer/jit-issuer/internal/gateway/git"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
)

func TestAnAccountIsTiedToAllThatGetsItsSecret(t *testing.T) {
	const api = "https://api.example.com"
	seen := map[string]bool{}
	for _, c := range []Config{
		{Upstream: api},
		{Upstream: api + "/v2"},
		{Upstream: api, Git: git.Config{URL: "https://git.example.com"}},
		{MCP: &mcpclient.Config{Command: []string{"npx", "one"}}},
		{MCP: &mcpclient.Config{Command: []string{"npx", "another"}}},
	} {
		if seen[c.accountUpstream()] {
			t.Errorf("%s names two services", c.accountUpstream())
		}
		seen[c.accountUpstream()] = true
	}
	if retuned := (Config{Upstream: api, MaxBodyBytes: 1}); !seen[retuned.accountUpstream()] {
		t.Error("a setting that sends the secret nowhere new asks for a new connection")
	}
}
