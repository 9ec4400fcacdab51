package harness

import (
	"errors"
	"fmt"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// The exit statuses of exec and run for their own failures. They lie just below 126 and 127, which mean what they do in
// a shell, and skip 124, which timeout(1) uses.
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

// ExitError is an error that carries an exit status. If Err is nil, there is no message to print.
type ExitError struct {
	Status int
	Err    error
}

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.Status, e.Err) }

// AsExit gives an error of this package its exit status.
func AsExit(err error) *ExitError {
	if e, ok := errors.AsType[*ExitError](err); ok {
		return e
	}
	status := StatusDenied
	switch reason := client.Reason(err); reason {
	case "":
		if errors.Is(err, client.ErrUnreachable) {
			return &ExitError{StatusUnavailable, errors.New(printable.Line(err.Error()))}
		}
		return &ExitError{StatusFailed, err}
	case "turn_ended", "session_ended":
		status = StatusEnded
	case "unavailable", "overloaded", "rate_limited", "backend_unavailable", "provider_unavailable":
		status = StatusUnavailable
	case "invalid_request", "invalid_authorization_details", "invalid_token", "invalid_dpop_proof", "too_large":
		status = StatusFailed
	}
	return &ExitError{status, errors.New(printable.Line(fmt.Sprintf("%s (%s)", err, client.Reason(err))))}
}
