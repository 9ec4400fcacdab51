package jwks

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Errors about a token's form. None quotes the token.
var (
	ErrMalformed = errors.New("the token is not a JWT in compact form")
	ErrCritical  = errors.New("the token's header has crit, and no extension is supported")
	ErrClaims    = errors.New("the token's claims are not valid JSON, or one is repeated or has the wrong type")
	ErrAlgorithm = errors.New("the token's alg must be one of")
)

// Token is a JWT that go-jose has parsed. Nothing in it can be trusted until Cache.Verify has accepted it.
type Token struct {
	// Type and KeyID are the header's typ and kid, or "" where it has none.
	Type, KeyID string
	jws         *jose.JSONWebSignature
}

// Trim removes what a file often adds to a token: a byte order mark, and space around it.
func Trim(token string) string { return strings.TrimSpace(strings.TrimPrefix(token, "\ufeff")) }

// Parse reads a JWT in compact form, whose alg must be among algorithms, and decodes its payload into claims. It does
// not check the signature. Claim names are case-sensitive, and a repeated one is an error.
func Parse(text string, algorithms []jose.SignatureAlgorithm, claims any) (*Token, error) {
	if err := checkEncoding(text); err != nil {
		return nil, err
	}
	// The parsers' own errors are dropped, since they may quote the token.
	jws, err := jose.ParseSignedCompact(text, algorithms)
	if errors.As(err, new(*jose.ErrUnexpectedSignatureAlgorithm)) {
		return nil, fmt.Errorf("%w %v", ErrAlgorithm, algorithms)
	}
	if err != nil {
		return nil, ErrMalformed
	}
	header := jws.Signatures[0].Protected
	typ, isString := header.ExtraHeaders[jose.HeaderType].(string)
	// "b64": false would make go-jose check the signature over other bytes. RFC 7797 forbids it in a JWT.
	if !isString && header.ExtraHeaders[jose.HeaderType] != nil || header.ExtraHeaders["b64"] == false {
		return nil, ErrMalformed
	}
	if json.Unmarshal(jws.UnsafePayloadWithoutVerification(), claims) != nil {
		return nil, ErrClaims
	}
	return &Token{Type: typ, KeyID: header.KeyID, jws: jws}, nil
}

// checkEncoding refuses what go-jose would overlook: line ends and stray bits in the base64, which give one token many
// spellings; invalid UTF-8 in the header; and a crit that is empty, null or names b64.
func checkEncoding(text string) error {
	var header map[string]jsontext.Value
	for i, part := range strings.SplitN(text, ".", 3) {
		data, err := base64.RawURLEncoding.Strict().DecodeString(part)
		if err != nil || strings.ContainsAny(part, "\r\n") || i == 0 && json.Unmarshal(data, &header) != nil {
			return ErrMalformed
		}
	}
	if header["crit"] != nil {
		return ErrCritical
	}
	return nil
}
