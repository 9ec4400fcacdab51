package tokens

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// configured returns providers of alice's issuer that trust key. Each entry is the rest of one's settings, in YAML.
func configured(t testing.TB, key *Key, entries ...string) *Providers {
	text := "providers:\n"
	for _, entry := range entries {
		text += fmt.Sprintf("  - {issuer: %s, jwks_file: %q, %s}\n", alice["iss"], tempFile(t, key.JWKS()), entry)
	}
	return trusting(must(loadProviders(text))...)
}

// tokenWith returns a token of alice with further members, in JSON.
func tokenWith(key *Key, members string) string {
	return signed(key, jsontext.Value(fmt.Sprintf(`{"iss":%q,"sub":"alice","exp":2e9,%s}`, alice["iss"], members)))
}

const (
	byID      = "groups_from: {member: id}"
	byKeys    = "groups_from: {keys: true}"
	byOrg     = `groups_from: {keys: true, org: "7"}`
	byComma   = `groups_from: {separator: ","}`
	whileLive = `groups_from: {member: /team/slug, match: [{claim: active, value: "true"}]}`
)

var groupShapes = []struct{ settings, members, want, fault string }{
	{members: `"groups":""`},
	{members: `"groups":null`},
	{members: `"groups":[]`},
	{members: `"groups":{}`},
	{members: `"groups":["b","","a","b"]`, want: "a|b"},
	{members: `"groups":"sre, admins"`, want: "sre, admins"},
	{members: `"groups":[12,18446744073709551617]`, want: "12|18446744073709551617"},
	{members: `"groups":[1.0]`, fault: "whole number"},
	{members: `"groups":true`, fault: "must be a string"},
	{members: `"groups":["a",null]`, fault: "must be a string"},
	{members: `"groups":[["a"]]`, fault: "must be a string"},
	{members: `"groups":[{"id":"1","name":"planted"}]`, fault: "groups_from"},
	{members: `"groups":{"planted":true}`, fault: "groups_from"},
	{members: `"groups":"","hasgroups":true`, fault: "more groups"},
	{members: `"groups":[],"_claim_names":{"groups":"src1"}`, fault: "more groups"},

	{settings: `groups_claim: "cognito:groups"`, members: `"cognito:groups":["a"],"groups":["b"]`, want: "a"},
	{settings: `groups_claim: a.b`, members: `"a.b":["flat"],"a":{"b":["nested"]}`, want: "flat"},
	{settings: `groups_claim: /a.b/c~1d`, members: `"a.b":{"c/d":"deep"}`, want: "deep"},
	{settings: `groups_claim: /groups`, members: `"_claim_names":{"groups":"src1"}`, fault: "more groups"},
	{settings: `groups_claim: "https://x/g"`, members: `"_claim_names":{"https://x/g":"src1"}`, fault: "more groups"},

	{settings: byID, members: `"groups":[{"id":"g1","name":"admins"},{"id":2}]`, want: "2|g1"},
	{settings: byID, members: `"groups":{"id":"g1"}`, want: "g1"},
	{settings: byID, members: `"groups":""`},
	{settings: byID, members: `"groups":[{"id":"g1"},{"name":"planted"}]`, fault: "whose id is missing"},
	{settings: byID, members: `"groups":[{"id":["planted"]}]`, fault: "whose id is missing"},
	{settings: byID, members: `"groups":["planted"]`, fault: "list of objects"},
	{settings: byID, members: `"groups":[{"id":"planted\n"}]`, fault: "control characters"},
	{settings: whileLive, want: "a", members: `"groups":[{"team":{"slug":"a"},"active":true},{"team":{"slug":"b"},"active":false},{"team":{"slug":"c"}}]`},

	{settings: byKeys, members: `"groups":{"a":true,"b":false,"c":null,"d":{},"e":{"id":"1"}}`, want: "a|d|e"},
	{settings: byKeys, members: `"groups":[]`},
	{settings: byKeys, members: `"groups":{"planted":"false"}`, fault: "true, false, null or an object"},
	{settings: byKeys, members: `"groups":{"planted":0}`, fault: "true, false, null or an object"},
	{settings: byKeys, members: `"groups":{"roles":["planted"]}`, fault: "true, false, null or an object"},
	{settings: byOrg, members: `"groups":{"a":{"7":"x","8":"y"},"b":{"8":"7"},"c":{},"d":{"7":false}}`, want: "a"},
	{settings: byOrg, members: `"groups":[{"a":{"7":"x"}},{"b":{"7":"x"}}]`, want: "a|b"},
	{settings: byOrg, members: `"groups":{"planted":true}`, fault: "object of organizations"},
	{settings: byOrg, members: `"groups":["planted"]`, fault: "must be an object"},

	{settings: byComma, members: `"groups":"b,a,, c"`, want: " c|a|b"},
	{settings: byComma, members: `"groups":["a,admins"]`, want: "a,admins"},
	{settings: byComma, members: `"groups":"` + strings.Repeat("a,", maxGroups+1) + `"`, fault: "1000 groups"},

	{settings: byOrg + ", match: [{claim: /groups, value: sre}]", members: `"groups":{"sre":{"7":"x"}}`, want: "sre"},
	{settings: byOrg + ", match: [{claim: groups, value: sre}]", members: `"groups":{"sre":{"8":"x"}}`, fault: "match"},
	{settings: byID + ", match: [{claim: groups, value: sre}]", members: `"groups":[{"id":"1","name":"sre"}]`, fault: "match"},
}

func TestShapesOfGroups(t *testing.T) {
	key := must(NewKey())
	for _, c := range groupShapes {
		t.Run(fmt.Sprintf("%s %.60s", c.settings, c.members), func(t *testing.T) {
			providers := configured(t, key, "name: p, for: principal, audience: issuer, "+c.settings)
			who, err := providers.Verify(t.Context(), Principal, tokenWith(key, `"aud":"issuer",`+c.members), loopback)
			expect(t, err, c.fault)
			if got := strings.ReplaceAll(strings.Join(who.Groups, "|"), "p:", ""); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if err != nil && strings.Contains(err.Error(), "planted") {
				t.Errorf("the error quotes the token: %v", err)
			}
		})
	}
}

func FuzzGroups(f *testing.F) {
	for _, c := range groupShapes {
		f.Add("{" + c.members + "}")
	}
	f.Fuzz(func(t *testing.T, payload string) {
		var claims claimSet
		if json.Unmarshal([]byte(payload), &claims) != nil || strings.Contains(payload, `\`) {
			return
		}
		for _, from := range []*groupsFrom{nil, {Member: "id"}, {Keys: true}, {Keys: true, Org: "7"}, {Separator: ","}} {
			groups, _ := claims.groups(&ProviderConfig{GroupsClaim: "groups", GroupsFrom: from})
			for _, group := range groups {
				if !isSafeName(group) || !strings.Contains(string(claims["groups"]), group) {
					t.Errorf("%+v read the group %q", from, group)
				}
			}
		}
	})
}
