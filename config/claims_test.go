package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/config"
)

func TestClaimsAndTheirUsesAreChecked(t *testing.T) {
	const file = `providers:
  - {name: corp, for: principal, issuer: "https://a.example.com", audience: issuer, claims: [%s]}
  - {name: partner, issuer: "https://b.example.com", audience: issuer, %s}
backends: [{name: mail, type: token, audience: mail}]
actions: [{name: read, backend: mail, args: [{name: id, from_claim: tenant, %s}]}]
`
	const tenant, partner = "{name: tenant}", "for: principal"
	seventeen := tenant
	for i := range 16 {
		seventeen += fmt.Sprintf(", {name: c%d}", i)
	}
	for _, c := range []struct{ claims, second, arg, want string }{
		{tenant, partner, "type: string", ""},
		{tenant, partner, "type: repo", ""},
		{"{name: tenant, type: int, list: true}", partner, "type: int, list: true", ""},
		{"{name: tenant, shared: true}", partner + ", claims: [{name: tenant, claim: org, shared: true}]", "type: string", ""},
		{tenant, partner + ", claims: [{name: partner_tenant, claim: tenant}]", "type: string", ""},

		{tenant, partner + ", claims: [{name: tenant}]", "type: string", "providers[1].claims[0]: provider corp also supplies tenant"},
		{tenant, partner + ", claims: [{name: tenant, shared: true}]", "type: string", "shared: true on both"},
		{"{name: tenant, shared: true}", partner + ", claims: [{name: tenant}]", "type: string", "shared: true on both"},
		{"{name: tenant, shared: true}", partner + ", claims: [{name: tenant, type: int, shared: true}]", "type: string", "with type: string"},
		{tenant, "for: agent, claims: [{name: team}]", "type: string", "providers[1].claims: applies only to a provider for principals"},
		{"", partner, "type: string", `actions[0].args[0].from_claim: no provider supplies a claim "tenant"; list it under`},
		{"{name: tenants}", partner, "type: string", "did you mean tenants?"},
		{tenant, partner, "type: int", "claim tenant has type: string"},
		{tenant, partner, "type: bool", "claim tenant has type: string"},
		{tenant, partner, "type: string, list: true", "list: false"},
		{"{name: tenant, list: true}", partner, "type: string", "principal.tenant.contains(context.args.id)"},
		{"{name: tenant, type: bool}", partner, "type: string", "providers[0].claims[0].type: "},
		{"{name: 'custom:tenant'}", partner, "type: string", "write the token's own name under claim"},
		{tenant + ", " + tenant, partner, "type: string", "is used twice"},
		{seventeen, partner, "type: string", "16 at most"},
	} {
		_, err := config.Load(write(t, fmt.Sprintf(file, c.claims, c.second, c.arg), ""), config.Options{Drivers: realDrivers})
		if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n")) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
