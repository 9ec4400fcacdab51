package policy

import (
	"errors"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
)

var someClaims = []binding.Arg{{Name: "tenant", Type: binding.Int}, {Name: "teams", Type: binding.String, List: true}}

func TestAForbidOnAClaimIsNeverSkipped(t *testing.T) {
	const lacks, fails = "lacks tenant", "fails"
	for _, c := range []struct {
		condition string
		claims    binding.Args
		want      string
	}{
		{`principal.tenant == 7`, binding.Args{"tenant": int64(42)}, "allow"},
		{`principal.tenant == 7`, binding.Args{"tenant": int64(7)}, "deny"},
		{`principal.tenant == 7`, nil, lacks},
		{`principal.tenant == 7`, binding.Args{"teams": []any{"a"}}, lacks},
		{`principal.tenant == 7`, binding.Args{"tenant": "7"}, fails},
		{`principal.tenant == 7`, binding.Args{"tenant": int64(42), "no_longer_listed": "x"}, "allow"},
		{`principal has tenant && principal.tenant == 7`, nil, "allow"},
		{`principal has tenant && principal.tenant == 7`, binding.Args{"tenant": "7"}, fails},
		{`!(principal has tenant)`, nil, "deny"},
		{`principal.teams.contains("a")`, binding.Args{"teams": []any{}}, "allow"},
		{`principal.teams.contains("a")`, binding.Args{"teams": []any{"a", "b"}}, "deny"},
	} {
		p, err := Load("p.cedar", []byte(permitAll+"forbid (principal, action, resource) when { "+c.condition+" };"), catalogue, someClaims...)
		if err != nil {
			t.Fatal(err)
		}
		req := request("read")
		req.Claims = c.claims
		d, err := p.Decide(req)
		got := d.Verdict()
		if missing, ok := errors.AsType[*MissingClaimError](err); ok {
			got = "lacks " + missing.Claim
		} else if err != nil {
			got = fails
		}
		if got != c.want {
			t.Errorf("%s with %v: got %s (%v), want %s", c.condition, c.claims, got, err, c.want)
		}
	}
}

func TestASlipInAClaimStopsTheLoad(t *testing.T) {
	for condition, want := range map[string]string{
		`principal.tennant == 7`:           "did you mean tenant?",
		`principal has tennant`:            "did you mean tenant?",
		`principal.tenant == "7"`:          "compare values of one type",
		`principal.teams == "a"`:           "compare values of one type",
		`principal.teams.contains(7)`:      "compare values of one type",
		`context.agent has tenant`:         "has no attributes",
		`Principal::"corp:bob" has tenant`: "only the request's own principal",
	} {
		if _, err := Load("p.cedar", []byte(when("read", condition)), catalogue, someClaims...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", condition, err, want)
		}
	}
}
