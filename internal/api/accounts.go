package api

import "time"

// Account describes a principal's own account for a backend, and never its secrets.
type Account struct {
	Principal string `json:"principal"`
	Backend   string `json:"backend"`
	// State is connected, lost, disconnecting or disconnected.
	State string    `json:"state"`
	Since time.Time `json:"since"`
	Scope string    `json:"scope,omitempty"`
	// Error says why it is lost, or why the last request to its provider failed.
	Error string `json:"error,omitempty"`
	// Caveat says why the grant or key of a disconnected account may live on.
	Caveat string `json:"caveat,omitempty"`
}

// Accounts is a page of GET /v1/admin/accounts, by principal and backend.
type Accounts struct {
	Accounts []Account `json:"accounts"`
	Warning  string    `json:"warning,omitempty"`
	Next     string    `json:"next,omitempty"`
}

// Disconnect is the body of POST /v1/admin/disconnections.
type Disconnect struct {
	Principal string `json:"principal"`
	// Backend is nil for every account. An empty one, as from a script's unset variable, is refused.
	Backend *string `json:"backend,omitzero"`
	Reason  string  `json:"reason"`
}

// Disconnections is its reply.
type Disconnections struct {
	Disconnections []Disconnection `json:"disconnections"`
}

// Disconnection is how far the disconnection of one account has got.
type Disconnection struct {
	Account Account `json:"account"`
	// Done is true if the issuer has done all that it can.
	Done bool `json:"done"`
	// Receipt has the principal's leases of the backend that might still have worked.
	Receipt Receipt `json:"receipt"`
}
