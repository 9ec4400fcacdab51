package tokens

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"errors"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxKeysTried bounds the work that a token without a kid can cause.
const maxKeysTried = 16

var (
	providerAlgorithms = []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
		jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, "Ed25519",
	}

	errNoUsableKey = errors.New("the key set has no public signing key of a supported kind: RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
	errNoSuchKey   = errors.New("the provider has no key for the token's kid and alg")
)

// publicMembers returns only the members of a JWK that make up its public key,
// so that an odd certificate beside them does no harm. For anything that is not
// an object, or has a private part, it returns nil.
func publicMembers(jwk jsontext.Value) []byte {
	var members map[string]jsontext.Value
	if json.Unmarshal(jwk, &members) != nil {
		return nil
	}
	for name := range members {
		switch name {
		case "d", "p", "q", "dp", "dq", "qi", "oth", "k":
			return nil
		case "kty", "crv", "x", "y", "n", "e":
		default:
			delete(members, name)
		}
	}
	data, _ := json.Marshal(members) // What was just decoded encodes.
	return data
}

type providerKey struct {
	ID         string   `json:"kid"`
	Alg        string   `json:"alg"`
	Use        string   `json:"use"`
	Operations []string `json:"key_ops"`
	public     crypto.PublicKey
}

type keySet []providerKey

// parseKeySet skips the keys that it cannot use: providers publish encryption
// keys and new kinds beside the ones they sign with.
func parseKeySet(data []byte) (keySet, error) {
	var document struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if json.Unmarshal(data, &document) != nil || document.Keys == nil {
		return nil, errors.New("the key set is not a JSON object with a list named keys")
	}
	var keys keySet
	for _, raw := range document.Keys {
		var key providerKey
		var jwk jose.JSONWebKey
		if json.Unmarshal(raw, &key) != nil || jwk.UnmarshalJSON(publicMembers(raw)) != nil {
			continue
		}
		key.public = jwk.Key
		_, anyCurve := key.public.(*ecdsa.PublicKey)
		signs := slices.Contains([]string{"", "sig", "jwt-svid"}, key.Use) && (key.Operations == nil || slices.Contains(key.Operations, "verify"))
		if signs && (anyCurve || algorithmOf(key.public) != "") {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errNoUsableKey
	}
	return keys, nil
}

// verify checks the signature against the keys that fit the header.
func (keys keySet) verify(token string, c compact, h header) error {
	jws, err := jose.ParseSignedCompact(token, providerAlgorithms)
	if err != nil {
		return errMalformed
	}
	tried := 0
	for _, key := range keys {
		if !key.fits(h) || tried == maxKeysTried {
			continue
		}
		tried++
		if _, edwards := key.public.(ed25519.PublicKey); edwards {
			// go-jose does not know this algorithm by its newer name, Ed25519.
			if c.verify(h.Alg, key.public) {
				return nil
			}
		} else if _, err := jws.Verify(key.public); err == nil {
			return nil
		}
	}
	if tried == 0 {
		return errNoSuchKey
	}
	return errSignature
}

func (key providerKey) fits(h header) bool {
	edwards := func(alg string) bool { return alg == "EdDSA" || alg == "Ed25519" }
	return (h.Kid == "" || key.ID == "" || h.Kid == key.ID) &&
		(key.Alg == "" || key.Alg == h.Alg || edwards(key.Alg) && edwards(h.Alg))
}
