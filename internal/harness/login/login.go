// Package login signs a person in at their company's provider, and keeps the grant in a file that agents cannot reach.
//
// The refresh token goes only to the provider that gave it. The issuer gets an ID token, or an access token whose
// audience is its own URL, and nothing else. One process refreshes at a time, and saves the result before anyone uses
// it, since a provider may end the whole grant when it sees a spent refresh token.
package login

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Login is one person's sign-in at one issuer, in one role.
type Login struct {
	store Store
	Role  tokens.Role `json:"role"`
	// URL is the issuer's, and Name is what that calls the person.
	URL  string `json:"url"`
	Name string `json:"name"`
	// Client and Endpoints are as they were at the sign-in, so that an issuer cannot send the grant elsewhere later.
	Client    api.LoginClient `json:"client"`
	Endpoints endpoints       `json:"endpoints"`
	// Subject is the person's sub at the provider.
	Subject      string       `json:"subject"`
	RefreshToken secret.Value `json:"refresh_token,omitzero"`
	// JWT proves the person to the issuer until Expiry, and is replaced from RenewAt on.
	JWT     secret.Value `json:"jwt"`
	Expiry  time.Time    `json:"expiry"`
	RenewAt time.Time    `json:"renew_at"`
}

// Command returns the command with which the person signs in again.
func (l *Login) Command() string {
	if l.Role == tokens.Admin {
		return "issuer login --admin " + l.URL
	}
	return "issuer login " + l.URL
}
