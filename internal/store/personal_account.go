package store

import "time"

// AccountState is what has become of a person's account.
type AccountState string

// The states of a PersonalAccount. Connecting again leads from each to Connected.
const (
	Connected AccountState = "connected"
	// Lost is an account whose grant no longer works.
	Lost AccountState = "lost"
	// Disconnecting lasts until its leases are stopped and the provider has answered the revocation.
	Disconnecting AccountState = "disconnecting"
	Disconnected  AccountState = "disconnected"
)

// PersonalAccount is a principal's own OAuth grant or API key for one backend. The JSON is a stored format.
type PersonalAccount struct {
	Principal string `json:"-"`
	Backend   string `json:"-"`
	// ID is new each time that the principal connects.
	ID        string       `json:"id"`
	State     AccountState `json:"state"`
	ChangedAt time.Time    `json:"changed_at"`
	// Upstream and Client are whom the secrets are for: the API, and the OAuth client at its provider. Client is empty
	// for an API key. They are sent to no other.
	Upstream string `json:"upstream"`
	Client   string `json:"client,omitempty"`
	// Scope is what the provider says that it granted.
	Scope string `json:"scope,omitempty"`
	// Sealed holds the secrets, encrypted under KeyID, for as long as they are of use.
	Sealed []byte `json:"-"`
	KeyID  string `json:"-"`

	// RefreshAt and ExpiresAt are the access token's, and zero if it has no known end.
	RefreshAt time.Time `json:"refresh_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Refreshes counts the new tokens that have been stored, the last at RefreshedAt.
	Refreshes   int       `json:"refreshes,omitzero"`
	RefreshedAt time.Time `json:"refreshed_at,omitzero"`

	// Claim names the request to the provider that is under way, or whose replica has died. Before NotBefore no other
	// may start. At DueAt one starts even if no call needs it.
	Claim     string    `json:"claim,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	DueAt     time.Time `json:"-"`
	// Failures counts the requests that have failed in a row, and Error says why the last did, or why the account is Lost.
	Failures int    `json:"failures,omitzero"`
	Error    string `json:"error,omitempty"`
	// Doubtful is true if the last failure may mean that the grant is dead, but may be a fault of the client's settings.
	Doubtful bool `json:"doubtful,omitzero"`
	// Caveat says why the secrets of a disconnected account may still work for whoever has a copy.
	Caveat string `json:"caveat,omitempty"`
}

// AccountFilter selects personal accounts. They come by principal and backend, or with DueBy the longest due first.
type AccountFilter struct {
	Principal, Backend, KeyID string
	DueBy                     time.Time
	// Search is a part of the principal or the backend, in any case.
	Search string
	// AfterPrincipal and AfterBackend name the last account of the previous page.
	AfterPrincipal, AfterBackend string
	Limit                        int
}
