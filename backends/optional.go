package backends

import (
	"context"
	"regexp"
)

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

// Describer is a Driver that has any of the Traits.
type Describer interface {
	Traits() Traits
}

// Traits is what the commands must know of a backend without opening it.
type Traits struct {
	// NamePattern and TokenPattern find a Credential's Name, and its token field, in a line of the
	// service's log, for `issuer trace`. That finds lease ids and tokens' hashes by itself. They
	// are read from an empty section, since a lease's backend may have left the config.
	NamePattern, TokenPattern *regexp.Regexp
	// OnlyExpires says that Revoke just waits for the credential to lapse, so an issuer
	// that is embedded in `issuer run` need not stay for it.
	OnlyExpires bool
	// Caveat is for a Local backend whose service cannot ask the issuer, so that a credential works
	// until its ValidUntil whatever becomes of its lease. Receipts show this sentence until then.
	Caveat string
	// RunsPrograms says that the backend may start a program from PATH. An embedded
	// issuer then refuses a PATH that the agent can write.
	RunsPrograms bool
	// GitOrigin is that of every Delivery, so that git and gh ask for no lease in vain.
	GitOrigin string
	// GitForge is the Forge of every Delivery that has a GitRoute, so that a run can route git before any lease.
	GitForge string
	// Account names the backend's account at its service, if backends of other names may have the same. Check and
	// Setup then get the actions of all those backends, since the account needs the rights of all.
	Account string
}

// Guide is a Driver that can say how to prepare its service for the backend's actions.
type Guide interface {
	Setup(actions []Action) ([]Step, error)
}

// Remover is a Guide that can also say how to undo its setup, for `issuer setup --remove`. The
// actions may be none: it must find what earlier catalogues had it make.
type Remover interface {
	Remove(actions []Action) ([]Step, error)
}

// Step is one file or script that an operator applies.
type Step struct {
	// Name is a file name for it, such as roles.sql.
	Name string `json:"name"`
	// Title says what it is and where to apply it.
	Title string `json:"title"`
	// Text is the whole file. It is printed with nothing added, and must run as it is.
	Text string `json:"text"`
}
