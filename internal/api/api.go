// Package api holds the request and reply bodies of the HTTP API, for the server and its clients. docs/openapi.yaml
// describes the same shapes, and tests check that the two agree. A secret is written to JSON only through [Secret],
// [Delivery] or [RevealSecrets].
package api

import (
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/secret"
)

// The URIs of the token exchange (RFC 8693).
const (
	GrantTypeExchange    = "urn:ietf:params:oauth:grant-type:token-exchange" //nolint:gosec // A name, not a secret.
	TokenTypeJWT         = "urn:ietf:params:oauth:token-type:jwt"            //nolint:gosec // A name, not a secret.
	TokenTypeAccessToken = "urn:ietf:params:oauth:token-type:access_token"   //nolint:gosec // A name, not a secret.
	TokenTypeAction      = "urn:jit-issuer:token-type:action"                //nolint:gosec // A name, not a secret.
	TokenTypeCredential  = "urn:jit-issuer:token-type:credential"            //nolint:gosec // A name, not a secret.
)

// Duration travels as a string with a unit, such as "90s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return errors.New("must be a duration with a unit, such as 90s or 5m")
	}
	*d = Duration(parsed)
	return nil
}

// Secret is a secret.Value that is revealed when it is encoded as JSON. It still prints as a placeholder.
type Secret struct{ secret.Value }

// MarshalText reveals the secret.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.Reveal()), nil }

// RevealSecrets is a JSON option that writes the real text of each secret.Value. Use it only to hand a credential over.
var RevealSecrets = json.WithMarshalers(json.MarshalFunc(func(v secret.Value) ([]byte, error) { return json.Marshal(v.Reveal()) }))

// Delivery is a backends.Delivery whose secrets are revealed when it is encoded as JSON.
type Delivery backends.Delivery

// MarshalJSON reveals the secrets.
func (d Delivery) MarshalJSON() ([]byte, error) {
	return json.Marshal(backends.Delivery(d), RevealSecrets, json.Deterministic(true))
}

// Error is the body of every refusal.
type Error struct {
	// Code is the RFCs' error code.
	Code string `json:"error"`
	// Description is a sentence that a model or a person can act on.
	Description string `json:"error_description"`
	// Reason is stable, and finer than Code.
	Reason string `json:"reason"`
	// Rules are the policy's rules behind the refusal.
	Rules []string `json:"rules,omitempty"`
	// ApprovalID and Interval, in seconds, come with authorization_pending.
	ApprovalID string `json:"approval_id,omitempty"`
	Interval   int    `json:"interval,omitzero"`
	// Consent says that ApprovalID is a question for the session's front end, and not a request to an approver.
	Consent bool `json:"consent,omitzero"`
	// ConnectURL is where the principal connects their account, after account_not_connected.
	ConnectURL string `json:"connect_url,omitempty"`
}

// OpenSession is the body of POST /v1/sessions. A child session is opened with
// its parent's turn token in the Authorization header, and no PrincipalToken.
type OpenSession struct {
	PrincipalToken Secret         `json:"principal_token,omitzero"`
	AgentToken     Secret         `json:"agent_token,omitzero"`
	AgentName      string         `json:"agent_name,omitempty"`
	Task           string         `json:"task"`
	Scope          binding.Limits `json:"scope,omitzero"`
	TTL            Duration       `json:"ttl,omitzero"`
	Seen           []string       `json:"seen,omitempty"`
	HolderJKT      string         `json:"holder_jkt,omitempty"`
}

// SessionOpened answers OpenSession.
type SessionOpened struct {
	SessionID    string    `json:"session_id"`
	SessionToken Secret    `json:"session_token"`
	ExpiresAt    time.Time `json:"expires_at"`
}

// OpenTurn is the body of POST /v1/sessions/{id}/turns.
type OpenTurn struct {
	Intent    binding.Limits `json:"intent,omitzero"`
	HolderJKT string         `json:"holder_jkt,omitempty"`
	Ref       string         `json:"ref,omitempty"`
	Seen      []string       `json:"seen,omitempty"`
	Turn      *int           `json:"turn,omitzero"`
}

// TurnOpened answers OpenTurn.
type TurnOpened struct {
	Turn      int       `json:"turn"`
	TurnToken Secret    `json:"turn_token"`
	ExpiresAt time.Time `json:"expires_at"`
	// ConflictingLeases are leases of the session that may still work, and that the policy would
	// refuse under the labels which this turn declares.
	ConflictingLeases []Lease `json:"conflicting_leases,omitempty"`
}

// Exchanged answers POST /oauth/token. An action token has no lease or credential.
type Exchanged struct {
	AccessToken          Secret            `json:"access_token"`
	TokenType            string            `json:"token_type"`
	IssuedTokenType      string            `json:"issued_token_type"`
	ExpiresIn            int               `json:"expires_in"`
	ExpiresAt            time.Time         `json:"expires_at"`
	ValidUntil           time.Time         `json:"valid_until,omitzero"`
	LeaseID              string            `json:"lease_id,omitempty"`
	AuthorizationDetails []binding.Call    `json:"authorization_details"`
	Credential           map[string]Secret `json:"credential,omitempty"`
	// ConsentID is the question whose yes the lease rests on.
	ConsentID string `json:"consent_id,omitempty"`
	// BackendType and Connection say what the credential is for, and where to use it.
	BackendType string            `json:"backend_type,omitempty"`
	Connection  map[string]string `json:"connection,omitempty"`
	// Delivery says how the credential reaches a tool, if its backend does.
	Delivery *Delivery `json:"delivery,omitzero"`
}

// Released answers POST /oauth/revoke.
type Released struct {
	// Caveat says why the credential may still work.
	Caveat string `json:"caveat,omitempty"`
}

// Actions answers GET /v1/actions.
type Actions struct {
	Actions []Action `json:"actions"`
}

// Action is something that a turn may ask for, subject to policy.
type Action struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitempty"`
	Labels      []string       `json:"labels,omitempty"`
	TTL         Duration       `json:"ttl"`
	MaxTTL      Duration       `json:"max_ttl"`
	Schema      map[string]any `json:"schema"`
	// Backend is the name of its backend.
	Backend string `json:"backend"`
	// Ask is true if some call of it would need the principal's yes.
	Ask bool `json:"ask,omitzero"`
}

// Receipt answers a request that ends something, and reports how far the revocation of its leases has got.
type Receipt struct {
	// AllDeadBy is null when no time can be promised: there is a caveat, or a lease is past
	// its valid_until and may still have connections open.
	AllDeadBy *time.Time `json:"all_dead_by"`
	// Leases is bounded, and LeasesOmitted counts the rest. Those that may still work are listed in preference.
	Leases        []Lease `json:"leases"`
	LeasesOmitted int     `json:"leases_omitted,omitzero"`
	// Caveat says what is unknown about credentials that are not listed.
	Caveat string `json:"caveat,omitempty"`
	// Sessions counts the sessions that an admin's revocation ended, and Block is the block that it set.
	Sessions *int   `json:"sessions_ended,omitzero"`
	Block    *Block `json:"block,omitzero"`
	// Warning is set if a forced revocation named a principal or an agent that has never had a session.
	Warning string `json:"warning,omitempty"`
	// Settled is set by a client if the status was 200: the issuer has done all that it can, so asking again
	// will end nothing more.
	Settled bool `json:"-"`
}

// AllDead reports whether a receipt that a client got says that no credential still works.
func (r Receipt) AllDead() bool { return r.Settled && r.AllDeadBy != nil }

// Lease describes a lease, and never its secret.
type Lease struct {
	LeaseID string `json:"lease_id"`
	Action  string `json:"action"`
	// State is pending, active, revoking or ended.
	State      string    `json:"state"`
	How        string    `json:"how,omitempty"`
	ValidUntil time.Time `json:"valid_until"`
	Error      string    `json:"error,omitempty"`
	// Caveat says why the credential of an ended lease may still work.
	Caveat string `json:"caveat,omitempty"`

	Args           binding.Args `json:"args,omitempty"`
	SessionID      string       `json:"session_id"`
	Turn           int          `json:"turn"`
	CallID         string       `json:"call_id"`
	Principal      string       `json:"principal"`
	Agent          string       `json:"agent"`
	Backend        string       `json:"backend"`
	CredentialName string       `json:"credential_name,omitempty"`
	ConsentID      string       `json:"consent_id,omitempty"`
	CreatedAt      time.Time    `json:"created_at"`
	ExpiresAt      time.Time    `json:"expires_at"`
	EndedAt        time.Time    `json:"ended_at,omitzero"`
	EndReason      string       `json:"end_reason,omitempty"`
}

// Session answers GET /v1/sessions/{id}. An admin's listing leaves Leases out.
type Session struct {
	SessionID string `json:"session_id"`
	ParentID  string `json:"parent_id,omitempty"`
	// State is active or ended.
	State     string         `json:"state"`
	Principal string         `json:"principal"`
	Agent     string         `json:"agent"`
	Task      string         `json:"task"`
	Scope     binding.Limits `json:"scope,omitzero"`
	// Turn is the number of the latest turn, or zero.
	Turn      int       `json:"turn"`
	TurnOpen  bool      `json:"turn_open"`
	Seen      []string  `json:"seen"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	EndReason string    `json:"end_reason,omitempty"`
	// Leases is bounded as in a Receipt, and LeasesOmitted counts the rest.
	Leases        []Lease `json:"leases,omitzero"`
	LeasesOmitted int     `json:"leases_omitted,omitzero"`
}
