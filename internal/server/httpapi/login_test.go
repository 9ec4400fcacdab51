package httpapi_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

// company is an issuer at whose provider, sso, people sign in with the client cli, and admins with admin-cli.
// The admins' provider is set up for access tokens like Cognito's, which have no aud.
type company struct {
	*apitest.API
	t   *testing.T
	key *tokens.Key
}

func startCompany(t *testing.T, policy string) company {
	key, err := tokens.NewKey()
	expect.OK(t, err)
	return company{start(t, servertest.Options{
		Providers: `  - {name: sso, for: principal, issuer: "https://sso.example.com", audience: issuer, jwks_file: sso.json}
  - {name: sre, for: admin, issuer: "https://sso.example.com", audience: admin-cli, audience_claim: client_id, jwks_file: sso.json}
`,
		YAML: `admins: [ops:root, sre:dana]
login: {provider: sso, client_id: cli, scopes: [groups], admin: {provider: sre, client_id: admin-cli}}
backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - {name: chat, type: gateway, upstream: "http://127.0.0.1:1/hooks/private", secret_file: mail-secret}
  - {name: forge, type: gateway, upstream: "http://127.0.0.1:1/forge", secret_file: mail-secret}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}]}
  - {name: chat.post, backend: chat, grant: {requests: [{method: POST, path: /}]}}
  - {name: repo.read, backend: forge, grant: {git: {repo: acme/api}}}
`,
		Policy: policy, Files: map[string]string{"sso.json": string(key.JWKS())},
	}), t, key}
}

// jwt returns a token of sso. party, unless it is empty, is its azp.
func (c company) jwt(person, audience, party string) string {
	more := map[string]any{}
	if party != "" {
		more["azp"] = party
	}
	token, err := client.Signer{Key: c.key, Issuer: "https://sso.example.com", Audience: audience}.TokenWithClaims(person, more)
	expect.OK(c.t, err)
	return token.Reveal()
}

func (c company) name(token, agent string) (apitest.Reply, *tokens.Key) {
	key := c.NewKey()
	return c.Do(holder{Key: key}, post, "/v1/sessions", object{"principal_token": token, "agent_name": agent, "task": "a test"}), key
}

func (c company) turnOf(person, agent string) holder {
	reply, key := c.name(c.jwt(person, "cli", ""), agent)
	return c.OpenTurn(reply.Session(key), nil)
}

func TestTheIssuerSaysHowToSignIn(t *testing.T) {
	c := startCompany(t, "")
	c.Do(nobody, get, "/v1/login", nil).Want(200).Has("url", c.URL, "principal.provider", "https://sso.example.com", "principal.client_id", "cli",
		"principal.resource", "", "principal.redirect_uris.0", "http://127.0.0.1/callback", "admin.client_id", "admin-cli", "admin.scopes.0", "groups")
	apitest.Start(t, servertest.Options{}).Do(nobody, get, "/v1/login", nil).Refused(404, "not_found", "no login section")

	alice, dana := holder{Token: c.jwt("alice", "cli", "")}, holder{Token: c.jwt("dana", "admin-cli", "")}
	c.Do(dana, get, "/v1/admin/me", nil).Want(200).Has("name", "sre:dana")
	c.Do(holder{Token: c.jwt("erin", "admin-cli", "")}, get, "/v1/admin/me", nil).Refused(403, "forbidden")
	c.Do(holder{Token: c.jwt("dana", "cli", "")}, get, "/v1/admin/me", nil).Refused(401, "invalid_token")
	c.Do(holder{Token: c.jwt("dana", "admin-cli", "cli")}, get, "/v1/admin/me", nil).Refused(401, "invalid_token")

	const harness = "/v1/login/harness"
	c.Do(alice, get, harness, nil).Want(200).Has("principal", "sso:alice", "tool_map", "")
	c.Write(t, "tools.yaml", "tools:\n  curl: {action: thread.read}\nscope: [as.a.tool]\nagents:\n  sh: {read: [/private]}\n")
	told := c.Do(alice, get, harness, nil).Want(200)
	if body := string(told.Body); !strings.Contains(body, "curl") || !strings.Contains(body, "as.a.tool") ||
		!strings.Contains(body, "127.0.0.1:1/forge") || strings.Contains(body, "private") {
		t.Errorf("a run should be told of the tools and the forge, and of no profile or other upstream: %s", body)
	}
	// Taken for an empty map, a misspelt one would give every run all actions, with none to ask about.
	for _, text := range []string{"tools: [", "tool: {curl: {action: thread.read, ask: true}}", "agents: {}\n---\nscope: [thread.read]"} {
		c.Write(t, "tools.yaml", text)
		c.Do(alice, get, harness, nil).Refused(503, "unavailable", "tool map")
	}
	c.Do(nobody, get, harness, nil).Refused(401, "invalid_token")
	c.Do(dana, get, harness, nil).Refused(401, "invalid_token")
	c.Do(holder{Token: c.jwt("alice", "issuer", "web")}, get, harness, nil).Refused(403, "forbidden")
}

func TestOnlyALoginNamesAnAgent(t *testing.T) {
	c := startCompany(t, "")
	for what, test := range map[string]struct {
		token, agent string
		status       int
	}{
		"an ID token":                     {c.jwt("alice", "cli", ""), "claude", 201},
		"an access token of the client":   {c.jwt("alice", "issuer", "cli"), "claude", 201},
		"a front end's token":             {c.jwt("alice", "issuer", "web"), "claude", 403},
		"a token that names no client":    {c.jwt("alice", "issuer", ""), "claude", 403},
		"another client's token for ours": {c.jwt("alice", "cli", "web"), "claude", 401},
		"a token for another service":     {c.jwt("alice", "wiki", "cli"), "claude", 401},
		"an admin's token":                {c.jwt("dana", "admin-cli", ""), "claude", 401},
		"another provider's principal":    {c.JWT("corp:alice"), "claude", 403},
		"a name with a slash":             {c.jwt("alice", "cli", ""), "x/claude", 400},
	} {
		if reply, _ := c.name(test.token, test.agent); reply.Status != test.status {
			t.Errorf("%s: got %d %s, want %d", what, reply.Status, reply.Body, test.status)
		}
	}
	c.OpenSession(object{"principal_token": c.jwt("alice", "issuer", "web")})
	both := c.SessionBody(object{"principal_token": c.jwt("alice", "cli", ""), "agent_name": "claude"})
	c.Do(holder{Key: c.NewKey()}, post, "/v1/sessions", both).Refused(400, "invalid_request", "not both")
	c.Do(nobody, post, "/v1/sessions", object{"principal_token": c.jwt("alice", "cli", ""), "agent_name": "claude", "task": "no key"}).
		Refused(401, "invalid_dpop_proof")
}

func TestOwnAgentsShareAPolicyNameAndAreStoppedSingly(t *testing.T) {
	c := startCompany(t, `permit (principal, action, resource) when { [Agent::"sso:claude", Agent::"fleet:helper"].contains(context.agent) };`)
	alice, bob, codex := c.turnOf("alice", "claude"), c.turnOf("bob", "claude"), c.turnOf("alice", "codex")
	c.Exchange(codex, read42).Refused(400, "policy_denied")

	child := func(parent holder) holder {
		c.Do(parent, post, "/v1/sessions", object{"agent_name": "claude", "task": "help"}).Refused(403, "forbidden", "child session")
		return c.OpenTurn(c.Do(parent, post, "/v1/sessions", object{"agent_token": c.JWT("fleet:helper"), "task": "help"}).Session(parent.Key), nil)
	}
	c.Exchange(child(codex), read42).Refused(400, "policy_denied")
	alices, helpers, bobs := c.Exchange(alice, read42).Want(200), c.Exchange(child(alice), read42).Want(200), c.Exchange(bob, read42).Want(200)

	c.Do(c.Root(), post, "/v1/admin/revocations", object{"agent": "sso:alice/claude", "reason": "a test"}).Want(200)
	introspect(c.API, alices).Has("active", "false")
	introspect(c.API, helpers).Has("active", "false")
	introspect(c.API, bobs).Has("active", "true")
	blocked, _ := c.name(c.jwt("alice", "cli", ""), "claude")
	blocked.Refused(403, "blocked")
	c.Exchange(c.turnOf("bob", "claude"), read42).Want(200)
}
