package jwks

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/keyfile"
)

var (
	errNoUsableKey = errors.New("the key set has no public signing key of a supported kind: " +
		"RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")

	// toBase64URL rewrites the plain or padded base64 in which some providers publish their keys.
	toBase64URL = strings.NewReplacer("+", "-", "/", "_", "=", "")
)

// parseKeyFile takes a key set, and also the forms in which people have one key: a JWK, or PEM.
func parseKeyFile(data []byte) (keySet, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return parsePEM(data)
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(data, &members) == nil && members["kty"] != nil {
		return usableKeys([]jsontext.Value{data})
	}
	return parseKeySet(data)
}

func parsePEM(data []byte) (keys keySet, err error) {
	found, err := keyfile.Public(data)
	if err != nil {
		return nil, fmt.Errorf("it is not a JSON object with a list named keys, and %w", err)
	}
	for _, public := range found {
		if _, err := Thumbprint(public); err == nil && isSupportedSize(public) {
			keys = append(keys, signingKey{public: public})
		}
	}
	if keys == nil {
		return nil, errNoUsableKey
	}
	return keys, nil
}

func parseKeySet(data []byte) (keySet, error) {
	var document struct {
		Keys    []jsontext.Value `json:"keys"`
		JWKSURI jsontext.Value   `json:"jwks_uri"`
	}
	err := json.Unmarshal(data, &document)
	switch {
	case err == nil && document.Keys != nil:
		return usableKeys(document.Keys)
	case document.JWKSURI != nil:
		return nil, errors.New("it is a discovery document; the key set is at its jwks_uri")
	}
	return nil, errors.New("the key set is not a JSON object with a list named keys")
}

// usableKeys skips the keys that it cannot use: providers publish encryption keys and new kinds beside the ones they
// sign with. If none is left, it says why it skipped the first.
func usableKeys(jwks []jsontext.Value) (keys keySet, err error) {
	err = errNoUsableKey
	for i, jwk := range jwks {
		if key, fault := parseSigningKey(jwk); fault == "" {
			keys = append(keys, key)
		} else if i == 0 {
			err = fmt.Errorf("%w; its first key %s", errNoUsableKey, fault)
		}
	}
	if keys == nil {
		return nil, err
	}
	return keys, nil
}

func parseSigningKey(jwk jsontext.Value) (key signingKey, fault string) {
	var members map[string]jsontext.Value
	if json.Unmarshal(jwk, &members) != nil || json.Unmarshal(jwk, &key) != nil {
		return key, "is malformed"
	}
	for _, name := range []string{"n", "e", "x", "y"} {
		var number string
		if json.Unmarshal(members[name], &number) == nil {
			members[name], _ = json.Marshal(toBase64URL.Replace(number)) // What was just decoded always encodes.
		}
	}
	jwk, _ = json.Marshal(members) // The same.
	key.public = PublicKey(jwk)
	forSignatures := slices.Contains([]string{"", "sig", "jwt-svid"}, key.Use)
	switch {
	case members["d"] != nil || members["k"] != nil:
		return key, "is private or a shared secret, so give a public key"
	case !forSignatures || key.Operations != nil && !slices.Contains(key.Operations, "verify"):
		return key, "has a use or key_ops that rules out verifying"
	case key.public == nil:
		return key, "is damaged or of another kind"
	case !isSupportedSize(key.public):
		return key, "is RSA of another size"
	}
	return key, ""
}

func isSupportedSize(key any) bool {
	rsaKey, isRSA := key.(*rsa.PublicKey)
	return !isRSA || rsaKey.N.BitLen() >= 2048 && rsaKey.N.BitLen() <= 8192
}
