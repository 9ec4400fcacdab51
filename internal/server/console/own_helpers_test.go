package console_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const nativeRedirect = "http://127.0.0.1/callback"

func loginClient(redirects ...string) oidctest.Client {
	return oidctest.Client{"client_id": "issuer-cli", "token_endpoint_auth_method": "none", "redirect_uris": append(redirects, nativeRedirect)}
}

// harnessToken returns the ID token that a person's harness would hold.
func harnessToken(t *testing.T, p *oidctest.Provider, person string) secret.Value {
	native, verifier := oauth2.Config{
		ClientID: "issuer-cli", RedirectURL: nativeRedirect, Scopes: []string{"openid", "groups"},
		Endpoint: oauth2.Endpoint{AuthURL: p.URL + "/auth", TokenURL: p.URL + "/token", AuthStyle: oauth2.AuthStyleInParams},
	}, oauth2.GenerateVerifier()
	back := p.Authorize(t, native.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier)), person)
	token := must(native.Exchange(t.Context(), back.Query().Get("code"), oauth2.VerifierOption(verifier)))(t)
	return secret.New(token.Extra("id_token").(string))
}

func (s *site) principalLink(t testing.TB, principal, backend string) string {
	keys := must(tokens.OpenKeyring(server.KeysDir(must(s.Load())(t)), time.Now))(t)
	return console.PrincipalLink(s.URL, keys, principal, backend, s.store.Now()).Reveal()
}

// logIn gives a name to the provider's login page, which the visitor has reached.
func (v *visitor) logIn(at reply, person string) reply {
	v.t.Helper()
	req := must(http.NewRequest(http.MethodGet, at.Request.URL.String()+"?login="+person, nil))(v.t)
	resp := must(v.Do(req))(v.t) //nolint:gosec // The test's own server.
	defer resp.Body.Close()
	return v.get(resp.Request.URL.String())
}

// asPrincipal returns a browser in which a person has signed in at the login provider.
func (s *site) asPrincipal(t testing.TB, person string) *visitor {
	v := s.visitor(t)
	v.logIn(v.get("/console/me/oidc"), person).wants(http.StatusOK, "Your page", "sso:"+person)
	return v
}

// throughGateway reads a path of a backend with a lease, and returns the status and the JSON.
func (s *site) throughGateway(t testing.TB, lease *client.Lease, path string) (status int, body map[string]any) {
	t.Helper()
	req := must(http.NewRequest(http.MethodGet, s.URL+"/gateway/"+path, nil))(t)
	req.Header.Set("Authorization", "Bearer "+lease.Token.Reveal())
	resp := must(http.DefaultClient.Do(req))(t) //nolint:gosec // The test's own server.
	defer resp.Body.Close()
	check(t, json.Unmarshal(must(io.ReadAll(resp.Body))(t), &body))
	return resp.StatusCode, body
}

// connectURL returns the link with which a call is refused.
func (s *site) connectURL(t testing.TB, turn *client.Turn, action string) string {
	t.Helper()
	_, err := turn.Acquire(t.Context(), client.Call{Action: action})
	if client.Reason(err) != "account_not_connected" {
		t.Fatalf("%s: got %v, want account_not_connected", action, err)
	}
	return strings.Fields(err.Error()[strings.Index(err.Error(), s.URL):])[0]
}

// question makes a call that needs consent, and returns the question's page. outcome waits for the call to return.
func (s *site) question(t testing.TB, turn *client.Turn, call client.Call) (page string, outcome func() (*client.Lease, error)) {
	key, outcome := startCall(t, turn, call)
	testenv.Eventually(t, "the question", func() error {
		q, err := s.store.Read(t.Context()).QuestionOfCall(key)
		if err == nil {
			page = "/console/me/questions/" + q.ID
		}
		return err
	})
	return page, outcome
}
