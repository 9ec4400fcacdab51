// Package harness runs other programs with just-in-time credentials: one tool call
// ([Exec]) or a whole agent ([Run]), and the helpers and hooks that the agent's tools call.
package harness

import (
	"errors"
	"fmt"
	"os"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// Our own exit statuses. They lie just under the shell's 126 and 127, which we share,
// and pass over timeout's 124.
const (
	StatusUnrevoked   = 119
	StatusUnavailable = 120
	StatusDenied      = 121
	StatusEnded       = 122
	StatusUnconfined  = 123
	StatusFailed      = 125
	statusCannotRun   = 126
	statusNotFound    = 127
	statusSignalled   = 128
)

// exit is an error with its own status. A nil err says that there is nothing to print.
type exit struct {
	status int
	err    error
}

func (e *exit) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.err) }

// Outcome returns the exit status for an error of this package, and what to print, if anything.
func Outcome(err error) (int, error) {
	if e, ok := errors.AsType[*exit](err); ok {
		return e.status, e.err
	}
	status := StatusDenied
	switch reason := client.Reason(err); reason {
	case "":
		if errors.Is(err, client.ErrUnreachable) {
			return StatusUnavailable, errors.New(printable.Line(err.Error()))
		}
		return StatusFailed, err
	case "turn_ended", "session_ended":
		status = StatusEnded
	case "unavailable", "overloaded", "rate_limited", "backend_unavailable", "provider_unavailable":
		status = StatusUnavailable
	case "invalid_request", "invalid_authorization_details", "invalid_token", "invalid_dpop_proof", "too_large":
		status = StatusFailed
	}
	return status, errors.New(printable.Line(fmt.Sprintf("%s (%s)", err, client.Reason(err))))
}

// say writes one line to the person, or the model, that reads standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "issuer:", printable.Line(fmt.Sprintf(format, args...)))
}

func sayWaiting(what, approvalID string) {
	say("%s waits for a person to approve request %s", what, approvalID)
}
