package tokens

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxProofSize    = 8 << 10
	maxProviderSize = 16 << 10
	maxOwnSize      = 64 << 10
	maxSignedSize   = 1 << 20
)

var (
	// ErrExpired matches the error for a token that is genuine but too old.
	ErrExpired = errors.New("the token has expired")
	// ErrTooLarge matches the error for a token past its size limit, made or read.
	ErrTooLarge = errors.New("the token is too large")

	errMalformed = errors.New("the token is not a JWT in compact form")
	errSignature = errors.New("the token's signature is wrong")

	b64 = base64.RawURLEncoding.Strict()
)

// compact is a JWS cut into its encoded parts. Every exchange reads and writes
// these, so they skip go-jose, which parses the header and its key at each call.
type compact struct{ header, payload, signed, signature string }

type header struct {
	Alg  string         `json:"alg"`
	Typ  string         `json:"typ,omitempty"`
	Kid  string         `json:"kid,omitempty"`
	JWK  jsontext.Value `json:"jwk,omitzero"`
	Crit jsontext.Value `json:"crit,omitzero"`
}

func checkSize(token string, limit int) error {
	if len(token) > limit {
		return fmt.Errorf("%w: it has %d bytes, and the most is %d", ErrTooLarge, len(token), limit)
	}
	return nil
}

func split(token string, limit int) (compact, error) {
	if err := checkSize(token, limit); err != nil {
		return compact{}, err
	}
	// The base64 decoder skips line ends, which would give a token many spellings.
	if strings.Count(token, ".") != 2 || strings.Contains(token, "\n") || strings.Contains(token, "\r") {
		return compact{}, errMalformed
	}
	first, last := strings.IndexByte(token, '.'), strings.LastIndexByte(token, '.')
	return compact{header: token[:first], payload: token[first+1 : last], signed: token[:last], signature: token[last+1:]}, nil
}

func (c compact) readHeader() (header, error) {
	var h header
	if !decodePart(c.header, &h) {
		return h, errMalformed
	}
	if h.Crit != nil {
		return h, errors.New("the token's header has crit, and no extension is supported")
	}
	return h, nil
}

func (c compact) readClaims(claims any) error {
	if !decodePart(c.payload, claims) {
		return errors.New("the token's claims are not valid JSON, or one is repeated or has the wrong type")
	}
	return nil
}

// decodePart drops the decoder's error, which may quote the token.
func decodePart(part string, v any) bool {
	data, err := b64.DecodeString(part)
	return err == nil && json.Unmarshal(data, v) == nil
}

// mediaType returns typ in the form in which RFC 7515 compares it.
func (h header) mediaType() string {
	return strings.TrimPrefix(strings.ToLower(h.Typ), "application/")
}

// verify reports whether key made the signature, and alg is one for such a key.
func (c compact) verify(alg string, key crypto.PublicKey) bool {
	signature, err := b64.DecodeString(c.signature)
	if err != nil {
		return false
	}
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		size := key.Params().BitSize / 8
		if want := algorithmOf(key); want == "" || alg != want || len(signature) != 2*size {
			return false
		}
		return ecdsa.Verify(key, digest(alg, c.signed), new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:]))
	case *rsa.PublicKey:
		if alg == "PS256" {
			return rsa.VerifyPSS(key, crypto.SHA256, digest(alg, c.signed), signature, nil) == nil
		}
		return alg == "RS256" && rsa.VerifyPKCS1v15(key, crypto.SHA256, digest(alg, c.signed), signature) == nil
	case ed25519.PublicKey:
		return (alg == "EdDSA" || alg == "Ed25519") && len(key) == ed25519.PublicKeySize && ed25519.Verify(key, []byte(c.signed), signature)
	}
	return false
}

// algorithmOf returns the algorithm that we sign with, or "" for a key that a holder may not use.
func algorithmOf(key crypto.PublicKey) string {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		switch key.Params().BitSize {
		case 256:
			return "ES256"
		case 384:
			return "ES384"
		}
	case *rsa.PublicKey:
		// The upper bound limits the work that a stranger's proof can cause.
		if bits := key.N.BitLen(); bits >= 2048 && bits <= 8192 {
			return "RS256"
		}
	case ed25519.PublicKey:
		return "EdDSA"
	}
	return ""
}

func digest(alg, signed string) []byte {
	if alg == "ES384" {
		sum := sha512.Sum384([]byte(signed))
		return sum[:]
	}
	sum := sha256.Sum256([]byte(signed))
	return sum[:]
}

// sign returns a compact JWS. h.Alg is the key's algorithmOf.
func sign(key crypto.Signer, h header, claims any) (string, error) {
	head, err := json.Marshal(h)
	if err != nil {
		return "", fmt.Errorf("encode a token's header: %w", err)
	}
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", fmt.Errorf("encode a token's claims: %w", err)
	}
	signed := b64.EncodeToString(head) + "." + b64.EncodeToString(payload)
	signature, err := signText(key, h.Alg, signed)
	if err != nil {
		return "", fmt.Errorf("sign a token: %w", err)
	}
	token := signed + "." + b64.EncodeToString(signature)
	if err := checkSize(token, maxSignedSize); err != nil {
		return "", err
	}
	return token, nil
}

func signText(key crypto.Signer, alg, text string) ([]byte, error) {
	switch key := key.(type) {
	case *ecdsa.PrivateKey:
		return signECDSA(key, digest(alg, text))
	case ed25519.PrivateKey:
		return ed25519.Sign(key, []byte(text)), nil
	}
	return key.Sign(rand.Reader, digest(alg, text), crypto.SHA256)
}

func signECDSA(key *ecdsa.PrivateKey, hash []byte) ([]byte, error) {
	r, s, err := ecdsa.Sign(rand.Reader, key, hash)
	if err != nil {
		return nil, err
	}
	size := key.Params().BitSize / 8
	signature := make([]byte, 2*size)
	r.FillBytes(signature[:size])
	s.FillBytes(signature[size:])
	return signature, nil
}
