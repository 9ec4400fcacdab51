package binding

import "time"

// Kind is the power that one of the issuer's own tokens gives.
type Kind string

// The kinds of token. None is accepted as another.
const (
	// SessionToken opens and ends turns, and completes the session.
	SessionToken Kind = "session"
	// TurnToken asks for actions inside the turn's intent.
	TurnToken Kind = "turn"
	// ActionToken is exchanged for one lease.
	ActionToken Kind = "action"
	// AdminToken is signed on the host by whoever can read the issuer's keys.
	AdminToken Kind = "admin"
)

// Token holds the claims of one of the issuer's own tokens.
type Token struct {
	Kind Kind
	// Principal is the token's subject; for an AdminToken, the admin's name.
	Principal string
	// Agents is the acting agent, followed by its parents, nearest first.
	Agents  []string
	Session string
	// Turn is set in turn and action tokens.
	Turn int
	// Call, CallID and TTL are set in action tokens. A zero TTL is the action's default.
	Call   Call
	CallID string
	TTL    time.Duration
	// Holder is the thumbprint of the key that must prove each use; empty for a bearer token.
	Holder    string
	ExpiresAt time.Time
}

// Identity is a principal, agent or admin that a provider vouched for.
type Identity struct {
	// Name is provider:subject.
	Name string
	// Groups are provider:group, sorted.
	Groups []string
	// AllowBearer says that this agent's provider lets it open sessions without a key.
	AllowBearer bool
	// Claims holds those of a principal's claims that its provider lists, in canonical form and by their names there.
	Claims Args `json:",omitempty"`
	// SessionsEndAt, unless zero, is the expiry of an agent's token that its sessions must not outlast.
	SessionsEndAt time.Time `json:",omitzero"`
	// ReviewAgain says that the agent's provider is asked about its token for as long as a session lasts.
	ReviewAgain bool `json:",omitzero"`
}

// Proof is a verified DPoP proof, which shows that the caller holds a key. The zero Proof means that none was sent.
type Proof struct {
	// Key is the key's RFC 7638 thumbprint.
	Key string
	// ID is the same for every copy of this proof, and differs between keys.
	ID [16]byte
	// ForgetAt is when no replica would accept the proof any more.
	ForgetAt time.Time
}
