// Package actor is the act claim of RFC 8693, as access tokens and introspection give it.
package actor

// Claim has the acting agent outermost, and its parents within.
type Claim struct {
	Subject string `json:"sub"`
	Parent  *Claim `json:"act,omitzero"`
}

// Nest returns the claim of an agent followed by its parents, or nil for no agents.
func Nest(agents []string) *Claim {
	if len(agents) == 0 {
		return nil
	}
	return &Claim{Subject: agents[0], Parent: Nest(agents[1:])}
}
