package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/tokens"
)

func TestDiscoveryPassesOverFlawsInWhatItDoesNotRead(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const document = `{"issuer":"http://%s","authorization_endpoint":"http://%[1]s/auth","token_endpoint":"http://%[1]s/token",` +
			`"subject_types_supported":["pairwise"],"scopes_supported":[],"scopes_supported":[],"op_name":"Z` + "\xfc" + `rich"}`
		fmt.Fprintf(w, document, r.Host) //nolint:gosec // Only the test asks.
	}))
	defer provider.Close()
	party := &relyingParty{clientSettings: clientSettings{provider: &tokens.ProviderConfig{Issuer: provider.URL}}, http: provider.Client()}
	endpoint, err := party.discover(t.Context())
	if err != nil || endpoint.TokenURL != provider.URL+"/token" {
		t.Errorf("got %+v, %v", endpoint, err)
	}
	party.sharesSub = true
	_, err = party.discover(t.Context())
	expect.Error(t, err, "subject_claim")
	party.provider.Issuer += "/other"
	_, err = party.discover(t.Context())
	expect.Error(t, err, "another issuer")
}
