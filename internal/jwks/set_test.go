package jwks

import "testing"

// The tests of package tokens cover fetching, caching and verifying.
func FuzzKeySet(f *testing.F) {
	f.Add([]byte(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"},{"kty":"RSA","n":"AQAB","e":"AQAB"},{"kty":"oct","k":"AQAB"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, err := parseKeySet(data)
		if err == nil && len(keys) == 0 {
			t.Error("an empty set was accepted")
		}
		if keys.verify("eyJhbGciOiJFZERTQSJ9.e30.AAAA") == nil {
			t.Error("a token with a short signature was accepted")
		}
	})
}
