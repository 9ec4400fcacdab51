package mcp_test

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	ssoIssuer = "https://sso.example.com"
	noLeaks   = `permit (principal, action, resource) when { [Agent::"sso:mcp-client", Agent::"fleet:mailbot"].contains(context.agent) };
@id("no-leaks") forbid (principal, action == Action::"note.send", resource) when { context.seen.contains("private") };
`
	listTools = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
)

// company is an issuer with login.mcp, whose provider's tokens the test signs itself.
type company struct {
	*apitest.API
	t       *testing.T
	backend *scripted
	signer  jose.Signer
	// ahead is how far the issuer's clock is ahead.
	ahead *atomic.Int64
}

type clockAhead struct {
	store.Store
	by *atomic.Int64
}

func (s clockAhead) Now() time.Time { return s.Store.Now().Add(time.Duration(s.by.Load())) }

// startCompany takes the members of login.mcp, and more of the config.
func startCompany(t *testing.T, settings, more, policy string) company {
	public, private, err := ed25519.GenerateKey(nil)
	expect.OK(t, err)
	keys, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public}}})
	expect.OK(t, err)
	c := company{t: t, ahead: &atomic.Int64{}}
	c.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, (&jose.SignerOptions{}).WithType("at+jwt"))
	expect.OK(t, err)
	opts := servertest.Options{
		YAML: notes + "login: {provider: sso, client_id: cli, mcp: {" + settings + "}}\n" + more, Policy: cmp.Or(policy, noLeaks),
		Files: map[string]string{"sso.json": string(keys)},
		Providers: "  - {name: sso, for: principal, issuer: " + ssoIssuer + ", audience: issuer, jwks_file: sso.json}\n" +
			"  - {name: staff, for: admin, issuer: " + ssoIssuer + ", audience: issuer-admin, jwks_file: sso.json}\n",
	}
	opts.Server.WrapStore = func(s store.Store) store.Store { return clockAhead{s, c.ahead} }
	c.API, c.backend = start(t, opts)
	return c
}

// token returns a new access token for /mcp, of a client that has just registered. claims replace its own.
func (c company) token(person string, claims object) apitest.Holder {
	all := object{"iss": ssoIssuer, "sub": person, "aud": c.URL + "/mcp", "client_id": rand.Text(), "exp": time.Now().Add(48 * time.Hour).Unix()}
	maps.Copy(all, claims)
	token, err := jwt.Signed(c.signer).Claims(all).Serialize()
	expect.OK(c.t, err)
	return apitest.Holder{Token: token}
}

func (c company) connect(person, version string) *mcptest.Client {
	return mcptest.Connect(c.t, c.URL, c.token(person, nil), version, nil)
}

func (c company) admin() apitest.Holder { return c.token("root", object{"aud": "issuer-admin"}) }

func (c company) list(as apitest.Holder) apitest.Reply {
	return c.Do(as, http.MethodPost, "/mcp", listTools, http.Header{"Accept": {"application/json, text/event-stream"}})
}

// sessionsOf lists a person's sessions, newest first.
func sessionsOf(a *apitest.API, admin apitest.Holder, person string) apitest.Reply {
	return a.Do(admin, http.MethodGet, "/v1/admin/sessions?principal="+url.QueryEscape("sso:"+person), nil).Want(http.StatusOK)
}

// decideAs gives a person's decision on the one question that comes to wait for them. It signs the session token that
// nobody is given, with the issuer's keys.
func decideAs(t *testing.T, a *apitest.API, person, decision string) {
	t.Helper()
	keys, err := tokens.OpenKeyring(filepath.Join(a.Dir, "data", "keys"), time.Now)
	expect.OK(t, err)
	id := sessionsOf(a, a.Root(), person).Text("sessions.0.session_id")
	signed, err := tokens.NewAuthority(a.URL, keys).Mint(binding.Token{
		Kind: binding.SessionToken, Principal: "sso:" + person, Agents: []string{"sso:" + person + "/mcp-client"}, Session: id, ExpiresAt: time.Now().Add(time.Hour),
	}, time.Now())
	expect.OK(t, err)
	session := apitest.Holder{Token: signed.Reveal(), Session: id}
	answer(a, session, nextQuestion(a, session), `{"decision":"`+decision+`"}`)
}
