package httpapi_test

import (
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestMCPSaysWhereToSignIn(t *testing.T) {
	const ping, metadata = `{"jsonrpc":"2.0","id":1,"method":"ping"}`, "/.well-known/oauth-protected-resource"
	const login = servertest.Mail + "login:\n  provider: corp\n  client_id: cli\n"
	with := start(t, servertest.Options{YAML: login + "  mcp: {oauth_scopes: [mcp, offline_access]}\n"})
	without := apitest.Start(t, servertest.Options{YAML: login})
	for _, path := range []string{metadata, metadata + "/mcp"} {
		with.Do(nobody, get, path, nil).Has("resource", with.URL+"/mcp", "authorization_servers", "[https://corp.example.com]",
			"scopes_supported", "[mcp offline_access]", "bearer_methods_supported", "[header]")
		without.Do(nobody, get, path, nil).Refused(404, "not_found")
	}

	const header = "WWW-Authenticate"
	plain := without.Do(nobody, post, "/mcp", ping).Refused(401, "invalid_token").Header.Get(header)
	signIn := `Bearer resource_metadata="` + with.URL + metadata + `/mcp", scope="mcp offline_access"`
	session := with.OpenSession(nil)
	ended := with.OpenTurn(session, nil)
	with.Do(session, post, session.Path("/complete"), nil).Want(200)
	for _, c := range []struct{ got, want string }{
		{with.Do(nobody, post, "/mcp", ping).Want(401).Header.Get(header), signIn},
		{with.Do(with.Root(), post, "/mcp", ping).Want(401).Header.Get(header), signIn + `, error="invalid_token"`},
		{with.Do(ended, post, "/mcp", ping).Refused(401, "session_ended").Header.Get(header), plain},
	} {
		if c.got != c.want {
			t.Errorf("the challenge is %s, want %s", c.got, c.want)
		}
	}
}
