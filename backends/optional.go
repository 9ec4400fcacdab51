package backends

import "context"

// Local is a Backend whose credentials are alive exactly while their lease is
// active, because whoever takes one asks the issuer. Its Issue has no effect
// and does no I/O, so the issuer may call it ahead of the decision and drop the
// result, records the lease in one transaction, and never calls Revoke.
type Local interface {
	Backend
	Local()
}

// Checker is a Backend that can find faults before an agent does. The check
// command calls it with the backend's own actions, and then mints and revokes.
type Checker interface {
	Check(ctx context.Context, actions []Action) []Finding
}

// Finding is one result of a check, naming the cause and the fix.
type Finding struct {
	// Action is empty if the finding is about the whole backend.
	Action string `json:"action,omitempty"`
	// Fatal is false for a warning.
	Fatal   bool   `json:"fatal"`
	Message string `json:"message"`
}

// Guide is a Driver that can say how to prepare its service for the backend's actions.
type Guide interface {
	Setup(actions []Action) ([]Step, error)
}

// Step is one file or script that an operator applies.
type Step struct {
	// Name is a file name for it, such as roles.sql.
	Name string `json:"name"`
	// Title says what it is and where to apply it.
	Title string `json:"title"`
	Text  string `json:"text"`
}
