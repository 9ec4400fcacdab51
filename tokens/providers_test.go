package tokens

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/binding"
)

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	alice    = object{"iss": "https://idp.example.com", "aud": "issuer", "sub": "alice", "exp": start.Unix() + 86400}
)

// offline returns a documented provider with its keys in a file.
func offline(t testing.TB, name string, jwks []byte) ProviderConfig {
	c := documented(t)[name]
	c.TokenReview, c.EndWithToken = nil, false
	c.JWKSURL, c.CAFile, c.JWKSTokenFile, c.JWKSFile = "", "", "", tempFile(t, jwks)
	return c
}

func trusting(configs ...ProviderConfig) *Providers { return must(NewProviders(configs, atStart)) }

func TestTokenShapesOfRealProviders(t *testing.T) {
	key := rsaKey()
	exp := start.Unix() + 300
	for name, c := range map[string]struct {
		provider, issuer  string
		jwk, head, claims object
		want              binding.Identity
		strangers         []object
	}{
		"GitHub Actions": {
			provider: "github", head: object{"typ": "JWT", "x5t": "x"},
			claims:    object{"aud": issuerURL, "sub": "repo:acme@65/api@74:ref:refs/heads/main", "repository_owner_id": "65", "nbf": start.Unix() - 600, "jti": "j"},
			want:      binding.Identity{Name: "github:repo:acme@65/api@74:ref:refs/heads/main"},
			strangers: []object{{"repository_owner_id": "66"}, {"repository_owner_id": nil}},
		},
		"Kubernetes": {
			provider:  "kubernetes",
			claims:    object{"aud": []string{"other", "issuer"}, "sub": "system:serviceaccount:agents:bot", "kubernetes.io": object{"namespace": "agents"}, "exp": exp + 365*86400},
			want:      binding.Identity{Name: "kubernetes:system:serviceaccount:agents:bot"},
			strangers: []object{{"kubernetes.io": object{"namespace": "default"}}, {"kubernetes.io": "agents"}, {"exp": nil}, {"aud": nil}},
		},
		"SPIFFE": {
			provider: "spiffe", jwk: object{"use": "jwt-svid"}, head: object{"kid": nil},
			claims:    object{"iss": nil, "aud": []string{"issuer"}, "sub": "spiffe://example.org/mailbot"},
			want:      binding.Identity{Name: "spiffe:spiffe://example.org/mailbot"},
			strangers: []object{{"sub": "spiffe://example.org.uk/mailbot"}, {"sub": "mailbot"}},
		},
		"Entra v2": {
			provider: "entra", jwk: object{"x5t": "odd", "x5c": []string{"odd"}},
			claims: object{"aud": "CLIENT_ID", "sub": "pairwise", "oid": "0b1", "uti": "u", "scp": "mail access_as_user", "groups": slices.Repeat([]string{strings.Repeat("0", 36)}, 200)},
			want:   binding.Identity{Name: "entra:0b1", Groups: []string{"entra:" + strings.Repeat("0", 36)}},
			strangers: []object{{"iss": "https://login.microsoftonline.com/OTHER/v2.0"}, {"groups": nil, "_claim_names": object{"groups": "src1"}}, {"groups": nil, "hasgroups": true},
				{"scp": nil, "idtyp": "app", "roles": []string{"access_as_user"}}, {"scp": "no_access_as_user"}},
		},
		"Entra v1": {
			provider: "entra", issuer: "https://sts.windows.net/TENANT_ID/", head: object{"x5t": "k"},
			claims:    object{"aud": "CLIENT_ID", "oid": "0b1", "scp": "access_as_user"},
			want:      binding.Identity{Name: "entra:0b1"},
			strangers: []object{{"iss": "https://sts.windows.net/TENANT_ID"}},
		},
		"Okta": {
			provider:  "okta",
			claims:    object{"aud": "api://issuer", "sub": "alice@example.com", "scp": []string{"openid"}, "cid": "c", "groups": []string{"sre", "Everyone"}},
			want:      binding.Identity{Name: "okta:alice@example.com", Groups: []string{"okta:Everyone", "okta:sre"}},
			strangers: []object{{"aud": "api://default"}},
		},
		"Google": {
			provider:  "google",
			claims:    object{"aud": "CLIENT_ID.apps.googleusercontent.com", "sub": "110169484474386276334", "email": "alice@example.com", "email_verified": true, "hd": "example.com"},
			want:      binding.Identity{Name: "google:alice@example.com"},
			strangers: []object{{"hd": nil}, {"email_verified": false}, {"email_verified": "false"}, {"iss": "accounts.google.com"}},
		},
		"Cognito": {
			provider:  "cognito",
			claims:    object{"client_id": "CLIENT_ID", "sub": "0b1", "token_use": "access", "username": "alice", "cognito:groups": []string{"sre"}},
			want:      binding.Identity{Name: "cognito:0b1", Groups: []string{"cognito:sre"}},
			strangers: []object{{"client_id": "other"}, {"client_id": nil, "aud": "CLIENT_ID", "token_use": "id"}, {"aud": "https://api.example.com"}},
		},
		"Zitadel": {
			provider: "zitadel",
			claims: object{"aud": []string{"client", "PROJECT_ID"}, "sub": "2231", "urn:zitadel:iam:org:project:PROJECT_ID:roles": object{
				"support": object{"ORG_ID": "acme.example.com"}, "admin": object{"99": "customer.example.com"},
			}},
			want:      binding.Identity{Name: "zitadel:2231", Groups: []string{"zitadel:support"}},
			strangers: []object{{"aud": "client"}},
		},
		"Keycloak": {
			provider:  "keycloak",
			claims:    object{"aud": []string{"account", "issuer"}, "sub": "f:1:alice", "typ": "Bearer", "jti": "onrtac:1", "realm_access": object{"roles": []string{"support"}}},
			want:      binding.Identity{Name: "keycloak:f:1:alice", Groups: []string{"keycloak:support"}},
			strangers: []object{{"aud": "account"}, {"sub": nil}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := offline(t, c.provider, setOf(with(with(decode(key.jwk), object{"kid": "k"}), c.jwk)))
			if c.issuer != "" {
				config.Issuer = c.issuer
			}
			ps := trusting(config)
			head, claims := with(object{"alg": "RS256", "kid": "k"}, c.head), with(object{"iss": config.Issuer, "exp": exp}, c.claims)
			if diff := cmp.Diff(c.want, must(ps.Verify(t.Context(), config.For, signedAs(key, head, encode(claims)), loopback))); diff != "" {
				t.Error(diff)
			}
			for _, changes := range c.strangers {
				if _, err := ps.Verify(t.Context(), config.For, signedAs(key, head, encode(with(claims, changes))), loopback); err == nil {
					t.Errorf("accepted with %v", changes)
				}
			}
		})
	}
}

func TestProviderRefusalsNameTheCauseAndQuoteNothing(t *testing.T) {
	const planted = "planted"
	key := must(NewKey())
	ps := trusting(offline(t, "corp", key.JWKS()), offline(t, "ops", key.JWKS()))
	withClaims := func(changes object) string { return signed(key, with(alice, changes)) }
	withHead := func(changes object) string {
		return signedAs(key, with(object{"alg": "ES256"}, changes), encode(alice))
	}
	for name, c := range map[string]struct {
		role        Role
		token, want string
	}{
		"good":            {Principal, withClaims(nil), ""},
		"from a file":     {Principal, "\ufeff" + withClaims(nil) + "\r\n", ""},
		"clock ahead":     {Principal, withClaims(object{"nbf": start.Unix() + 60, "iat": start.Unix() + 60}), ""},
		"admin":           {Admin, withClaims(object{"aud": "issuer-admin", "groups": []string{"a", "sre"}}), ""},
		"admin, no match": {Admin, withClaims(object{"aud": "issuer-admin", "groups": []string{"sre-" + planted}}), "match"},
		"other role":      {Admin, withClaims(object{"groups": "sre"}), "for the role principal"},
		"two roles":       {Principal, withClaims(object{"aud": []string{"issuer", "issuer-admin"}}), "two roles"},
		"two, as admin":   {Admin, withClaims(object{"aud": []string{"issuer", "issuer-admin"}, "groups": "sre"}), "two roles"},
		"other issuer":    {Principal, withClaims(object{"iss": planted}), "no provider"},
		"trailing slash":  {Principal, withClaims(object{"iss": "https://idp.example.com/"}), `"https://idp.example.com", and the token has "https://idp.example.com/"`},
		"other aud":       {Principal, withClaims(object{"aud": planted}), "aud must hold"},
		"empty aud":       {Principal, withClaims(object{"aud": []string{}}), "aud must hold"},
		"expired":         {Principal, withClaims(object{"exp": start.Unix()}), "expired"},
		"exp as text":     {Principal, withClaims(object{"exp": planted}), "numeric exp"},
		"not yet":         {Principal, withClaims(object{"nbf": start.Unix() + 61}), "future"},
		"SUB":             {Principal, withClaims(object{"sub": nil, "SUB": planted}), "claim sub"},
		"line in sub":     {Principal, withClaims(object{"sub": planted + "\nb"}), "control"},
		"bidi in sub":     {Principal, withClaims(object{"sub": "a\u202eb"}), "control"},
		"long sub":        {Principal, withClaims(object{"sub": strings.Repeat("a", 513)}), "512"},
		"bad group":       {Principal, withClaims(object{"groups": []string{"a", planted + "\x00"}}), "each group"},
		"groups object":   {Principal, withClaims(object{"groups": object{planted: 1}}), "groups_from"},
		"many groups":     {Principal, withClaims(object{"groups": slices.Repeat([]string{"a"}, 1001)}), "1000"},
		"oversized":       {Principal, withClaims(object{"x": strings.Repeat("a", maxProviderTokenSize)}), "too large"},
		"repeated claim":  {Principal, signedAs(key, object{"alg": "ES256"}, []byte(`{"planted":1,"planted":2}`)), "repeated"},
		"our typ":         {Principal, withHead(object{"typ": "application/JIT-turn+jwt"}), "own turn"},
		"proof":           {Principal, withHead(object{"typ": "dpop+jwt"}), "DPoP"},
		"alg none":        {Principal, withHead(object{"alg": "none"}), "alg must"},
		"alg HS256":       {Principal, withHead(object{"alg": "HS256"}), "alg must"},
		"unknown kid":     {Principal, withHead(object{"kid": planted}), "no key"},
		"other signer":    {Principal, signedAs(must(NewKey()), object{"alg": "ES256"}, encode(alice)), "signature"},
		"opaque":          {Principal, planted, "not a JWT"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ps.Verify(t.Context(), c.role, c.token, loopback)
			expect(t, err, c.want)
			if err != nil && strings.Contains(err.Error(), planted) {
				t.Errorf("the error quotes the token: %v", err)
			}
		})
	}
}

func TestKeySetsAreReadKeyByKey(t *testing.T) {
	key, other := rsaKey(), must(NewKey())
	jwk := decode(key.jwk)
	for _, c := range []struct {
		jwk  object
		want string
	}{
		{jwk, ""},
		{with(jwk, object{"alg": "RS256", "use": "sig", "key_ops": []string{"verify"}}), ""},
		{with(jwk, object{"alg": "PS256"}), "no key"},
		{with(jwk, object{"use": "enc"}), "no key"},
		{with(jwk, object{"key_ops": []string{"encrypt"}}), "no key"},
		{with(jwk, object{"d": "AQAB"}), "no key"},
	} {
		set := setOf(object{"kty": "OKP", "crv": "Ed448", "x": "AA"}, object{"kty": "AKP"}, object{"kty": "oct", "k": "AA"}, with(decode(other.jwk), object{"kid": "other"}), c.jwk)
		_, err := trusting(offline(t, "corp", set)).Verify(t.Context(), Principal, signed(key, alice), loopback)
		expect(t, err, c.want)
	}
	for set, want := range map[string]string{`{"keys":[{"kty":"AKP"}]}`: "no public signing key", `{}`: "list named keys", "\ufeff" + string(key.JWKS()) + "\r\n": ""} {
		_, err := NewProviders([]ProviderConfig{offline(t, "corp", []byte(set))}, atStart)
		expect(t, err, want)
	}
}

func TestNetworksLimitCallers(t *testing.T) {
	key := must(NewKey())
	config := offline(t, "corp", key.JWKS())
	config.Networks = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	for from, want := range map[netip.Addr]string{netip.MustParseAddr("10.1.2.3"): "", netip.MustParseAddr("::ffff:10.1.2.3"): "", loopback: "outside", {}: "outside"} {
		_, err := trusting(config).Verify(t.Context(), Principal, signed(key, alice), from)
		expect(t, err, want)
	}
}

func TestFirstProviderToAcceptNamesTheIdentity(t *testing.T) {
	key := must(NewKey())
	first := offline(t, "fleet", key.JWKS())
	second := first
	first.Name, first.AllowBearer = "first", true
	first.Match = []claimMatch{{Claim: "a.b", Value: "7"}, {Claim: "/c~1d/e", Value: "true"}}
	ps := trusting(first, second)
	claims := with(alice, object{"iss": first.Issuer, "a.b": 7, "c/d": object{"e": true}})
	for _, c := range []struct {
		changes object
		want    binding.Identity
	}{
		{nil, binding.Identity{Name: "first:alice", AllowBearer: true}},
		{object{"a.b": nil, "a": object{"b": 7}}, binding.Identity{Name: "fleet:alice"}},
		{object{"c/d": object{"e": false}}, binding.Identity{Name: "fleet:alice"}},
	} {
		if diff := cmp.Diff(c.want, must(ps.Verify(t.Context(), Agent, signed(key, with(claims, c.changes)), loopback))); diff != "" {
			t.Error(diff)
		}
	}
}
