package tokens

import (
	"fmt"
	"testing"
)

func TestAudienceClaim(t *testing.T) {
	key := must(NewKey())
	providers := configured(t, key,
		"name: app, for: principal, audience: app, audience_claim: client_id",
		"name: ops, for: admin, audience: ops")
	for _, c := range []struct {
		role           Role
		members, fault string
	}{
		{Principal, `"client_id":"app"`, ""},
		{Principal, `"client_id":"app","aud":[]`, ""},
		{Principal, `"client_id":"app","aud":["app","other"]`, ""},
		{Principal, `"client_id":"other"`, `client_id must hold "app"`},
		{Principal, `"aud":"app"`, `client_id must hold "app"`},
		{Principal, `"client_id":"app","aud":"https://another-api.example.com"`, "has an aud"},
		{Principal, `"client_id":"app","aud":["ops",7]`, "has an aud"},
		{Principal, `"client_id":"app","aud":"ops"`, "two roles"},
		{Admin, `"client_id":"app","aud":"ops"`, "two roles"},
		{Admin, `"client_id":"console","aud":"ops"`, ""},
		{Admin, `"client_id":"ops"`, "needs audience_claim: client_id"},
	} {
		t.Run(c.members, func(t *testing.T) {
			_, err := providers.Verify(t.Context(), c.role, tokenWith(key, c.members), loopback)
			expect(t, err, c.fault)
		})
	}
}

func TestNoTokenServesTwoRoles(t *testing.T) {
	key := must(NewKey())
	providers := configured(t, key,
		"name: a, for: principal, audience: a, audience_claim: client_id",
		"name: b, for: agent, audience: b, audience_claim: /app/id",
		"name: c, for: admin, audience: c")
	values, accepted := []string{`null`, `"a"`, `"b"`, `"c"`, `["a","b","c"]`}, map[Role]bool{}
	for n := range 125 {
		members := fmt.Sprintf(`"client_id":%s,"app":{"id":%s},"aud":%s`, values[n%5], values[n/5%5], values[n/25])
		var roles []Role
		for _, role := range []Role{Principal, Agent, Admin} {
			if _, err := providers.Verify(t.Context(), role, tokenWith(key, members), loopback); err == nil {
				roles, accepted[role] = append(roles, role), true
			}
		}
		if len(roles) > 1 {
			t.Errorf("%s serves %v", members, roles)
		}
	}
	if len(accepted) != 3 {
		t.Errorf("only %v were ever accepted", accepted)
	}
}
