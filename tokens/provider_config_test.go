package tokens

import (
	"errors"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
)

func loadProviders(text string) ([]ProviderConfig, error) {
	var file struct{ Providers []ProviderConfig }
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil {
		return nil, err
	}
	for i := range file.Providers {
		if err := file.Providers[i].Validate(); err != nil {
			return nil, err
		}
	}
	return file.Providers, CheckProviders(file.Providers)
}

// documented returns the manual's examples by name.
func documented(t testing.TB) map[string]ProviderConfig {
	byName := map[string]ProviderConfig{}
	for _, block := range docstest.Page("reference/providers.md").Examples(t, "yaml") {
		for _, config := range must(loadProviders(block)) {
			byName[config.Name] = config
		}
	}
	return byName
}

func TestProviderConfigFaultsNameTheirKey(t *testing.T) {
	base := object{"name": "corp", "for": "principal", "issuer": "https://idp.example.com", "audience": "issuer"}
	const github = "https://token.actions.githubusercontent.com"
	match := func(claim string) []object { return []object{{"claim": claim, "value": 65}} }
	for _, c := range []struct {
		key     string
		entries []object
	}{
		{"", []object{nil}},
		{"name", []object{{"name": "a:b"}}},
		{"for", []object{{"for": "user"}}},
		{"issuer", []object{{"issuer": nil}}},
		{"issuer", []object{{"issuer": "laptop"}}},
		{"", []object{{"issuer": "laptop", "jwks_file": "f"}}},
		{"issuer", []object{{"issuer": "http://idp.example.com"}}},
		{"", []object{{"issuer": "http://idp.example.com", "allow_plain_http": true}}},
		{"audience", []object{{"audience": nil}}},
		{"jwks_url", []object{{"jwks_url": "http://idp.example.com/keys"}}},
		{"jwks_url", []object{{"jwks_url": "https://idp.example.com/keys", "jwks_file": "f"}}},
		{"ca_file", []object{{"ca_file": "f", "jwks_file": "f"}}},
		{"jwks_token_file", []object{{"jwks_token_file": "f", "jwks_file": "f"}}},
		{"allow_bearer", []object{{"allow_bearer": true}}},
		{"trust_domain", []object{{"trust_domain": "spiffe://example.org"}}},
		{"networks", []object{{"networks": []string{}}}},
		{"networks[1]", []object{{"networks": []string{"10.0.0.0/8", ""}}}},
		{"match[0].word", []object{{"match": []object{{"claim": "a", "value": "b", "word": "b"}}}}},
		{"match[0].value", []object{{"match": []object{{"claim": "a"}}}}},
		{"match[0].claim", []object{{"match": match("")}}},
		{"match", []object{{"for": "admin"}}},
		{"", []object{{"for": "admin", "jwks_file": "f"}}},
		{"match", []object{{"issuer": "https://accounts.google.com"}}},
		{"match", []object{{"issuer": github, "match": match("ref")}}},
		{"", []object{{"issuer": github, "match": match("repository_id")}}},
		{"[1].audience", []object{nil, {"name": "b", "for": "agent", "audience_claim": "client_id"}}},
		{"groups_from", []object{{"groups_from": object{}}}},
		{"groups_from", []object{{"groups_from": object{"member": "id", "keys": true}}}},
		{"groups_from", []object{{"groups_from": object{"separator": ",", "keys": true}}}},
		{"groups_from", []object{{"groups_claim": "urn:zitadel:iam:org:project:roles", "groups_from": object{"keys": true}}}},
		{"groups_from", []object{{"groups_claim": "urn:zitadel:iam:org:project:12:roles"}}},
		{"groups_from.org", []object{{"groups_from": object{"member": "id", "org": "7"}}}},
		{"groups_from.match", []object{{"groups_from": object{"keys": true, "match": match("a")}}}},
		{"groups_from.match[0].claim", []object{{"groups_from": object{"member": "id", "match": match("")}}}},
		{"end_with_token", []object{{"end_with_token": true}}},
		{"token_review", []object{{"for": "admin", "jwks_file": "f", "token_review": object{}}}},
		{"token_review.interval", []object{{"for": "agent", "token_review": object{"interval": "5s"}}}},
		{"[1].name", []object{nil, {"audience": "other"}}},
		{"[1].audience", []object{nil, {"name": "b", "for": "agent"}}},
		{"", []object{nil, {"name": "b"}, {"name": "c", "for": "agent", "audience": "other"}}},
	} {
		var entries []object
		for _, changes := range c.entries {
			entries = append(entries, with(base, changes))
		}
		_, err := loadProviders(string(encode(object{"providers": entries})))
		if fault, ok := errors.AsType[*setting.Error](err); c.key == "" && err != nil || c.key != "" && (!ok || fault.Key != c.key) {
			t.Errorf("%v: got %v, want a fault in %q", c.entries, err, c.key)
		}
	}
}

func TestAValueIsTheWholeClaimAndAWordIsPartOfIt(t *testing.T) {
	claims := claimSet{"scope": []byte(`"openid admin"`)}
	for m, want := range map[claimMatch]bool{
		{Claim: "scope", Value: "openid admin"}: true,
		{Claim: "scope", Value: "admin"}:        false,
		{Claim: "scope", Word: "admin"}:         true,
		{Claim: "scope", Word: "adm"}:           false,
	} {
		if claims.satisfies(m) != want {
			t.Errorf("%+v: want %t", m, want)
		}
	}
}
