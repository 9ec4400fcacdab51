package mcp_test

import (
	"net/http"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

// The principals' tokens have no aud, and objects for groups.
func TestAProvidersClaimsAndGroupsDecideWhatIsOfferedAndAllowed(t *testing.T) {
	key, err := tokens.NewKey()
	expect.OK(t, err)
	a, _ := start(t, servertest.Options{
		Files: map[string]string{"shop.json": string(key.JWKS())},
		Providers: `  - {name: shop, for: principal, issuer: https://shop.example.com, jwks_file: shop.json, audience: app,
    audience_claim: client_id, groups_from: {member: id}, claims: [{name: customer, claim: "custom:customer"}]}
`,
		YAML: `backends: [{name: notes, type: scripted}]
actions: [{name: read, backend: notes, args: [{name: customer, type: string}]}]
`,
		Policy: `permit (principal in Group::"shop:buyers", action, resource) when { context.args.customer == principal.customer };`,
	})
	turnFor := func(customer any, group object) apitest.Holder {
		token, err := key.Sign("JWT", object{
			"iss": "https://shop.example.com", "client_id": "app", "sub": "alice", "exp": 4e9,
			"custom:customer": customer, "groups": []object{group},
		})
		expect.OK(t, err)
		return a.OpenTurn(a.OpenSession(object{"principal_token": token.Reveal()}), nil)
	}
	const readAcme = `{"type":"read","args":{"customer":"acme"}}`
	buyers := object{"id": "buyers"}

	acme := mcptest.Connect(t, a.URL, turnFor("acme", buyers), mcptest.Newer, nil)
	wantOffered(t, acme, "read customer=[acme]")
	acme.Call("read", `{"customer":"acme"}`).OK(`customer="acme"`)

	globex := turnFor("globex", buyers)
	wantOffered(t, mcptest.Connect(t, a.URL, globex, mcptest.Newer, nil), "read customer=[globex]")
	a.Exchange(globex, readAcme).Refused(http.StatusBadRequest, "policy_denied")
	a.Exchange(turnFor(nil, buyers), readAcme).Refused(http.StatusBadRequest, "claim_missing")
	a.Exchange(turnFor("acme", object{"id": "other", "name": "buyers"}), readAcme).Refused(http.StatusBadRequest, "policy_denied")
}
