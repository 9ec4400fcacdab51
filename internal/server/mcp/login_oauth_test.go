package mcp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestBothSDKsSignInAtARealProvider(t *testing.T) {
	t.Parallel()
	provider := oidctest.New(t)
	a, _ := start(t, servertest.Options{
		YAML:      notes + page.Example(t, "oauth_scopes"),
		Providers: "  - {name: sso, for: principal, issuer: '" + provider.URL + "', audience: issuer}\n",
		Policy:    noLeaks + `forbid (principal, action, resource) unless { principal in Group::"sso:support" };`,
	})
	provider.Start(t, oidctest.Options{
		Groups:  map[string][]string{"alice": {"support"}, "bob": {"support"}},
		Clients: []oidctest.Client{{"client_id": "issuer-cli", "token_endpoint_auth_method": "none", "redirect_uris": []string{a.URL + "/console/me/callback"}}},
	})
	var registrations, grants atomic.Int32
	provider.Intercept(func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		switch r.URL.Path {
		case "/reg":
			registrations.Add(1)
		case "/token":
			grants.Add(1)
		}
		provider.ServeHTTP(w, r)
	})

	signInWithTypeScript(t, a, provider, "alice")
	for _, version := range []string{mcptest.Older, mcptest.Newer} {
		signInWithGo(t, a, provider, "alice", version)("note_send", toTheDesk, "no-leaks")
	}
	bob := signInWithGo(t, a, provider, "bob", mcptest.Newer)
	bob("note_send", toTheDesk, a.URL+"/console/me")
	sayYesInConsole(t, a, "bob")
	bob("note_send", toTheDesk, `note.send to="desk"`)
	signInWithGo(t, a, provider, "carol", mcptest.Newer)("note_read", aNote, "policy_denied")

	// Each client got a token for its code, and one by refreshing. The console got one for each of two people.
	if registrations.Load() != 5 || grants.Load() != 12 {
		t.Errorf("five clients made %d registrations and %d requests for tokens", registrations.Load(), grants.Load())
	}
	for _, person := range []string{"alice", "bob"} {
		sessionsOf(a, a.Root(), person).Has("sessions.#", "1", "sessions.0.agent", "sso:"+person+"/mcp-client")
	}
}

// sayYesInConsole signs a person in to their own page at the provider, and answers the question that waits there.
func sayYesInConsole(t *testing.T, a *apitest.API, person string) {
	t.Helper()
	jar, err := cookiejar.New(nil)
	expect.OK(t, err)
	browser := http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if strings.HasPrefix(next.URL.Path, "/interaction/") {
			next.URL.RawQuery = "login=" + person
		}
		return nil
	}}
	// find posts form, or gets the page if that is nil, and returns the last group of a pattern that it must match.
	find := func(path string, form url.Values, pattern string) string {
		t.Helper()
		var resp *http.Response
		if form == nil {
			resp, err = browser.Get(a.URL + path)
		} else {
			resp, err = browser.PostForm(a.URL+path, form)
		}
		expect.OK(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		expect.OK(t, err)
		match := regexp.MustCompile(pattern).FindStringSubmatch(string(body))
		if match == nil {
			t.Fatalf("%s lacks %s: %s", path, pattern, body)
		}
		return match[len(match)-1]
	}
	question := find("/console/me/oidc", nil, `/console/me/questions/[^"]+`)
	csrf := find(question, nil, `(?s)note\.send.*name="csrf" value="(\w+)"`)
	find(question, url.Values{"csrf": {csrf}, "reply": {"call"}}, "The answer was yes")
}

func signInWithTypeScript(t *testing.T, a *apitest.API, provider *oidctest.Provider, person string) {
	script, err := os.ReadFile("testdata/sign_in.mjs")
	expect.OK(t, err)
	cmd := exec.CommandContext(t.Context(), "node", "--input-type=module", "-e", string(script)) //nolint:gosec // The test's own script.
	cmd.Dir, cmd.Env, cmd.Stderr = testenv.NPM(t, "@modelcontextprotocol/sdk@1.32.2"), []string{"ISSUER_URL=" + a.URL}, t.Output()
	stdin, err := cmd.StdinPipe()
	expect.OK(t, err)
	stdout, err := cmd.StdoutPipe()
	expect.OK(t, err)
	expect.OK(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	next := func(prefix string) string {
		if !lines.Scan() || !strings.HasPrefix(lines.Text(), prefix) {
			t.Fatalf("the client printed %q, want %s", lines.Text(), prefix)
		}
		return lines.Text()
	}
	_, err = fmt.Fprintln(stdin, provider.Authorize(t, next(provider.URL+"/auth?"), person).Query().Get("code"))
	expect.OK(t, err)
	expect.OK(t, stdin.Close())
	next(a.URL + "/console/me")
	sayYesInConsole(t, a, person)
	expect.OK(t, cmd.Wait())
}

// signInWithGo registers a new client, and returns a function that requires a call's result to have a phrase.
func signInWithGo(t *testing.T, a *apitest.API, provider *oidctest.Provider, person, version string) func(tool, arguments, phrase string) {
	handler, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			RedirectURIs: []string{"http://127.0.0.1/callback"}, GrantTypes: []string{"authorization_code", "refresh_token"}, TokenEndpointAuthMethod: "none",
		}},
		AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			// OpenID Connect grants offline_access only with this prompt, which the SDK leaves to its caller.
			back := provider.Authorize(t, args.URL+"&prompt=consent", person).Query()
			return &auth.AuthorizationResult{Code: back.Get("code"), State: back.Get("state"), Iss: back.Get("iss")}, nil
		},
		// The first token is taken for expired, so that the issuer sees a refreshed one.
		NewTokenSource: func(ctx context.Context, config *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
			token.Expiry = time.Now()
			return config.TokenSource(ctx, token), nil
		},
	})
	expect.OK(t, err)
	transport := &sdk.StreamableClientTransport{Endpoint: a.URL + "/mcp", OAuthHandler: handler}
	client, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	expect.OK(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return func(tool, arguments, phrase string) {
		t.Helper()
		result, err := client.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
		expect.OK(t, err)
		if text := result.Content[0].(*sdk.TextContent).Text; !strings.Contains(text, phrase) {
			t.Errorf("%s got %q, want %q", person, text, phrase)
		}
	}
}
