package jwks

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxKeysTried bounds the work that a token without a kid can cause.
const maxKeysTried = 16

var (
	// Algorithms are those that a key set can verify.
	Algorithms = []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
		jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, "Ed25519",
	}

	errNoUsableKey = errors.New("the key set has no public signing key of a supported kind: RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
	errSignature   = errors.New("the token's signature is wrong")

	// ErrNoSuchKey says that no key fits a token's header.
	ErrNoSuchKey = errors.New("the provider has no key for the token's kid and alg")
)

// PublicMembers returns only the members of a JWK that make up its public key,
// so that an odd certificate beside them does no harm. For anything that is not
// an object, or has a private part, it returns nil.
func PublicMembers(jwk jsontext.Value) []byte {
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
		if json.Unmarshal(raw, &key) != nil || jwk.UnmarshalJSON(PublicMembers(raw)) != nil {
			continue
		}
		key.public = jwk.Key
		signs := slices.Contains([]string{"", "sig", "jwt-svid"}, key.Use) && (key.Operations == nil || slices.Contains(key.Operations, "verify"))
		if signs && supported(key.public) {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errNoUsableKey
	}
	return keys, nil
}

func supported(key crypto.PublicKey) bool {
	rsaKey, isRSA := key.(*rsa.PublicKey)
	return !isRSA || rsaKey.N.BitLen() >= 2048 && rsaKey.N.BitLen() <= 8192
}

// verify checks the signature against the keys that fit the header.
func (keys keySet) verify(token string) error {
	jws, err := jose.ParseSignedCompact(token, Algorithms)
	if err != nil {
		return errors.New("the token is not a JWT in compact form")
	}
	h := jws.Signatures[0].Protected
	tried := 0
	for _, key := range keys {
		if !key.fits(h) || tried == maxKeysTried {
			continue
		}
		tried++
		if public, ok := key.public.(ed25519.PublicKey); ok {
			// go-jose does not know this algorithm by its newer name, Ed25519.
			if edwards(h.Algorithm) && verifyEdwards(token, public) {
				return nil
			}
		} else if _, err := jws.Verify(key.public); err == nil {
			return nil
		}
	}
	if tried == 0 {
		return ErrNoSuchKey
	}
	return errSignature
}

func verifyEdwards(token string, key ed25519.PublicKey) bool {
	last := strings.LastIndexByte(token, '.')
	signature, err := base64.RawURLEncoding.Strict().DecodeString(token[last+1:])
	return err == nil && len(key) == ed25519.PublicKeySize && ed25519.Verify(key, []byte(token[:last]), signature)
}

func edwards(alg string) bool { return alg == "EdDSA" || alg == "Ed25519" }

func (key providerKey) fits(h jose.Header) bool {
	return (h.KeyID == "" || key.ID == "" || h.KeyID == key.ID) &&
		(key.Alg == "" || key.Alg == h.Algorithm || edwards(key.Alg) && edwards(h.Algorithm))
}
