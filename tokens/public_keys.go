package tokens

import "github.com/go-jose/go-jose/v4"

// PublicKeys is JWKS with the retired keys too, for checking what was signed in the past.
func (k *Keyring) PublicKeys() []byte {
	var keys []jose.JSONWebKey
	for _, g := range k.all() {
		keys = append(keys, jose.JSONWebKey{Key: g.public, KeyID: g.ID, Algorithm: "ES256", Use: "sig"})
	}
	return encodeJWKS(keys...)
}
