package jwks

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"math/big"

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

	// ErrSignature says that a key matches a token's header, and that the signature is not by that key.
	ErrSignature = errors.New("the token's signature is wrong")

	// ErrNoSuchKey says that no key matches a token's header.
	ErrNoSuchKey = errors.New("the provider has no key for the token's kid and alg")
)

// PublicKey returns the key in a JWK, or nil if the JWK is invalid or has a private part. Only the members that make up
// the key are read, because go-jose would refuse a good key for a malformed certificate (x5c) beside it.
func PublicKey(jwk jsontext.Value) crypto.PublicKey {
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
	data, _ := json.Marshal(members) // What was just decoded always encodes.
	var parsed jose.JSONWebKey
	if parsed.UnmarshalJSON(data) != nil {
		return nil
	}
	return parsed.Key
}

// Thumbprint returns the RFC 7638 SHA-256 thumbprint of a key, in base64url.
func Thumbprint(key crypto.PublicKey) (string, error) {
	sum, err := (&jose.JSONWebKey{Key: key}).Thumbprint(crypto.SHA256)
	if err != nil {
		return "", errors.New("the key has no JWK thumbprint")
	}
	return base64.RawURLEncoding.EncodeToString(sum), nil
}

// signingKey is one public key of a provider, with the members of its JWK that limit its use.
type signingKey struct {
	ID         string   `json:"kid"`
	Alg        string   `json:"alg"`
	Use        string   `json:"use"`
	Operations []string `json:"key_ops"`
	public     crypto.PublicKey
}

type keySet []signingKey

// verify checks the token's signature against each key that matches its header.
func (keys keySet) verify(token *Token) error {
	header, tried := token.jws.Signatures[0].Protected, 0
	for _, key := range keys {
		if !key.matches(header) || tried == maxKeysTried {
			continue
		}
		tried++
		verifier := key.public
		if isEd25519(header.Algorithm) || pssHashes[header.Algorithm] != 0 {
			verifier = ownVerifier{key.public}
		}
		if _, err := token.jws.Verify(verifier); err == nil {
			return nil
		}
	}
	if tried == 0 {
		return ErrNoSuchKey
	}
	return ErrSignature
}

// ownVerifier is a jose.OpaqueVerifier for the algorithms in which go-jose departs from their RFCs. It does not know
// EdDSA by its newer name, Ed25519 (RFC 9864), and it accepts a PSS salt of any length.
type ownVerifier struct{ key crypto.PublicKey }

func (v ownVerifier) VerifyPayload(signed, signature []byte, alg jose.SignatureAlgorithm) error {
	var valid bool
	if key, isRSA := v.key.(*rsa.PublicKey); isRSA {
		valid = verifyPSS(string(alg), key, signed, signature)
	} else {
		valid = VerifySignature(string(alg), v.key, signed, signature)
	}
	if !valid {
		return ErrSignature
	}
	return nil
}

var pssHashes = map[string]crypto.Hash{"PS256": crypto.SHA256, "PS384": crypto.SHA384, "PS512": crypto.SHA512}

// verifyPSS requires a salt as long as the hash (RFC 7518, section 3.5).
func verifyPSS(alg string, key *rsa.PublicKey, signed, signature []byte) bool {
	hash, isPSS := pssHashes[alg]
	if !isPSS {
		return false
	}
	digest := hash.New()
	digest.Write(signed)
	return rsa.VerifyPSS(key, hash, digest.Sum(nil), signature, &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash}) == nil
}

func isEd25519(alg string) bool { return alg == "EdDSA" || alg == "Ed25519" }

// matches reports whether the key's kid and alg, where it has them, agree with a token's header.
func (key signingKey) matches(h jose.Header) bool {
	return (h.KeyID == "" || key.ID == "" || h.KeyID == key.ID) &&
		(key.Alg == "" || key.Alg == h.Algorithm || isEd25519(key.Alg) && isEd25519(h.Algorithm))
}

// VerifySignature reports whether signature is key's signature over signed, by the JOSE algorithm alg, which must suit
// the key. It is for signatures that do not go through go-jose, and knows ES256, ES384, RS256, PS256 and Ed25519.
func VerifySignature(alg string, key crypto.PublicKey, signed, signature []byte) bool {
	sum := sha256.Sum256(signed)
	digest := sum[:]
	if alg == "ES384" {
		sum := sha512.Sum384(signed)
		digest = sum[:]
	}
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		// The signature is the numbers r and s, each as long as the digest.
		size := len(digest)
		suits := alg == "ES256" && key.Curve == elliptic.P256() || alg == "ES384" && key.Curve == elliptic.P384()
		return suits && len(signature) == 2*size &&
			ecdsa.Verify(key, digest, new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:]))
	case *rsa.PublicKey:
		if alg == "PS256" {
			return verifyPSS(alg, key, signed, signature)
		}
		return alg == "RS256" && rsa.VerifyPKCS1v15(key, crypto.SHA256, digest, signature) == nil
	case ed25519.PublicKey:
		return isEd25519(alg) && len(key) == ed25519.PublicKeySize && ed25519.Verify(key, signed, signature)
	}
	return false
}
