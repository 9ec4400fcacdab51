package jwks

import (
	"slices"

	"github.com/go-jose/go-jose/v4/jwt"
)

// Peeked holds those of a token's claims that say from whom, for whom and until when it is.
type Peeked struct {
	Issuer   string           `json:"iss"`
	Subject  string           `json:"sub"`
	Audience jwt.Audience     `json:"aud"`
	IssuedAt *jwt.NumericDate `json:"iat"`
	Expiry   *jwt.NumericDate `json:"exp"`
	Nonce    string           `json:"nonce"`
	// These name the client: in OpenID Connect, in RFC 9068, at Okta, and in Entra ID's older tokens.
	AZP      string `json:"azp"`
	ClientID string `json:"client_id"`
	CID      string `json:"cid"`
	AppID    string `json:"appid"`
}

// Peek reads a JWT without verifying it. It returns no claims if the token is malformed.
func Peek(token string) (claims Peeked) {
	if _, err := Parse(Trim(token), Algorithms, &claims); err != nil {
		return Peeked{}
	}
	return claims
}

// IssuedTo reports whether every claim that names a client names this one. If there is no such claim, as in most ID
// tokens, the client must be the only audience.
func (p Peeked) IssuedTo(client string) bool {
	named := slices.DeleteFunc([]string{p.AZP, p.ClientID, p.CID, p.AppID}, func(name string) bool { return name == "" })
	if len(named) == 0 {
		named = p.Audience
	}
	return len(named) > 0 && !slices.ContainsFunc(named, func(name string) bool { return name != client })
}
