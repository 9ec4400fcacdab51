package account_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const oneBackend = `backends: [{name: profile, type: gateway, upstream: 'http://127.0.0.1:1', %s}]
actions: [{name: profile, backend: profile, grant: {method: GET, path: /me}}]
`

func TestConfigErrors(t *testing.T) {
	t.Parallel()
	const (
		own    = "authorize_url: 'https://idp.example.com/auth', token_url: 'https://idp.example.com/token', client_id: x"
		linear = "preset: linear, client_id: x, client_secret_file: mail-secret"
	)
	for settings, want := range map[string]string{
		"account: {" + own + "}":                    "",
		"account: {" + linear + ", scopes: [read]}": "",
		"account: {api_key: true}":                  "",

		"account: {}": "account.authorize_url: is missing",
		"account: {api_key: true, scopes: [read]}":               "account.api_key: takes the place of OAuth",
		"account: {preset: gmail}":                               "write one of atlassian, github, google, linear, microsoft, slack",
		"account: {preset: google}":                              "account.client_id: is missing",
		"account: {preset: github, client_id: x}":                "account.client_secret_file: is missing",
		"account: {authorize_url: 'https://idp.example.com'}":    "account.token_url: is missing",
		"account: {" + linear + "}":                              "account.scopes: is missing; linear grants nothing",
		"account: {" + linear + ", scopes: ['read,write']}":      "account.scopes: must be a list of single words",
		"account: {" + own + ", client_auth: jwt}":               "write basic or body",
		"account: {" + own + ", params: {redirect_uri: x}}":      "account.params.redirect_uri: is set by the issuer",
		"account: {" + own + ", client_secret: x}":               "client_secret",
		"account: {" + own + ", revoke_url: 'http://a.example'}": "account.revoke_url",
		"account: {" + own + ", revoke_url: /revoke}":            "account.revoke_url",
		"account: {api_key: true}, secret_file: mail-secret":     "account",
	} {
		_, err := servertest.New(t, servertest.Options{YAML: fmt.Sprintf(oneBackend, settings)}).Load()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
	for want, yaml := range map[string]string{
		"account.client_secret_file": fmt.Sprintf(oneBackend, "account: {"+own+", client_secret_file: nothing}"),
		"remove console.disabled":    fmt.Sprintf(oneBackend, "account: {api_key: true}") + "console: {disabled: true}\n",
	} {
		cfg, err := servertest.New(t, servertest.Options{YAML: yaml}).Load()
		if err == nil {
			_, err = server.Open(t.Context(), cfg, server.Options{Log: slog.New(slog.DiscardHandler)})
		}
		expect.Error(t, err, want)
	}
}

func TestTokensFromOnesOwnServerAreNotRevokedAtTheVendor(t *testing.T) {
	t.Parallel()
	for revokeURL, want := range map[string]string{"": "", "https://git.example.com/api/v3/applications/{client_id}/grant": "https://git.example.com/api/v3/applications/x/grant"} {
		c := account.Config{Preset: "github", ClientID: "x", ClientSecretFile: "f", TokenURL: "https://git.example.com/token", RevokeURL: revokeURL} //nolint:gosec // An address.
		expect.OK(t, c.Validate())
		if c.RevokeURL != want {
			t.Errorf("got %q, want %q", c.RevokeURL, want)
		}
	}
}

func TestAProviderIsTrustedByTheGatewaysCAFile(t *testing.T) {
	t.Parallel()
	provider := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"access_token":"long-enough"}`)
	}))
	defer provider.Close()
	section := fmt.Sprintf("account: {authorize_url: '%s', token_url: '%[1]s', client_id: x}", provider.URL)
	connect := func(settings string) error {
		site := servertest.Start(t, servertest.Options{
			YAML:  fmt.Sprintf(oneBackend, settings),
			Files: map[string]string{"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: provider.Certificate().Raw}))},
		})
		return site.Server.Accounts().Connect(t.Context(), "corp:alice", "profile", "code", "verifier")
	}
	expect.Error(t, connect(section), "certificate")
	expect.OK(t, connect(section+", ca_file: ca.pem"))
}
