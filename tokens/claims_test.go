package tokens

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/claim"
)

func TestListedClaims(t *testing.T) {
	key := must(NewKey())
	config := offline(t, "shop", key.JWKS())
	config.Claims = append(config.Claims, claim.Spec{Name: "email"}, claim.Spec{Name: "ids", Type: binding.Int, List: true})
	providers := trusting(config)
	many := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return `"regions":[` + strings.Join(items, ",") + "]"
	}
	for _, c := range []struct{ members, want, fault string }{
		{members: `"tenant":1,"unlisted":{"a":1.5}`},
		{members: `"org":{"id":null},"regions":"","email":null`},
		{members: `"org":"acme"`},
		{members: `"org":{"id":9007199254740991}`, want: "tenant=9007199254740991"},
		{members: `"org":{"id":"-42"}`, want: "tenant=-42"},
		{members: `"https://example.com/plan":"gold"`, want: `plan="gold"`},
		{members: `"https://example.com/plan":18446744073709551617`, want: `plan="18446744073709551617"`},
		{members: `"regions":["us","eu","us"],"ids":[10,"9"]`, want: `ids=[9,10] regions=["eu","us"]`},
		{members: `"regions":"eu us"`, want: `regions=["eu us"]`},
		{members: `"regions":[]`, want: `regions=[]`},
		{members: `"email":"a@example.com","email_verified":true`, want: `email="a@example.com"`},

		{members: `"email":"a@example.com","email_verified":false`, fault: "email is not verified"},
		{members: `"org":{"id":9007199254740992}`, fault: "the token's claim /org/id must be a whole number below 2^53"},
		{members: `"org":{"id":"042"}`, fault: "without leading zeros"},
		{members: `"org":{"id":"+42"}`, fault: "must be a whole number"},
		{members: `"org":{"id":"acme"}`, fault: "declare it with type: string"},
		{members: `"org":{"id":42.0}`, fault: "strings or whole numbers"},
		{members: `"org":{"id":4e1}`, fault: "strings or whole numbers"},
		{members: `"org":{"id":true}`, fault: "strings or whole numbers"},
		{members: `"org":{"id":{"n":1}}`, fault: "strings or whole numbers"},
		{members: `"org":{"id":[42]}`, fault: "declare it with list: true"},
		{members: `"regions":["eu",null]`, fault: "strings or whole numbers"},
		{members: `"regions":[["eu"]]`, fault: "strings or whole numbers"},
		{members: `"regions":["eu",""]`, fault: "must not be empty"},
		{members: `"regions":"eu\nus"`, fault: "no control characters"},
		{members: `"regions":"` + strings.Repeat("x", 1025) + `"`, fault: "at most 1024 bytes"},
		{members: many(101, `"%d"`), fault: "100 values"},
		{members: many(100, `"%050d"`), fault: "the most is 4096"},
		{members: `"_claim_names":{"regions":"src1"}`, fault: "put it in the token"},
	} {
		t.Run(fmt.Sprintf("%.50s", c.members), func(t *testing.T) {
			payload := fmt.Sprintf(`{"iss":%q,"aud":"issuer","sub":"alice","exp":2e9,%s}`, config.Issuer, c.members)
			who, err := providers.Verify(t.Context(), Principal, signed(key, jsontext.Value(payload)), loopback)
			expect(t, err, c.fault)
			if got := who.Claims.String(); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
