package harness

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// stderr is this process's standard error. While that is a relayed terminal, nothing may write to os.Stderr itself: it
// would land on top of a question.
var stderr errorStream

type errorStream struct {
	relay atomic.Pointer[terminal.Relay]
}

func (s *errorStream) Write(lines []byte) (int, error) {
	if relay := s.relay.Load(); relay != nil {
		return relay.Write(lines)
	}
	return os.Stderr.Write(lines)
}

// notice writes one line to standard error, for the person or the model that reads it.
func notice(format string, args ...any) {
	fmt.Fprintln(&stderr, "issuer:", printable.Line(fmt.Sprintf(format, args...)))
}

func noticeWaiting(what, approvalID string) {
	notice("%s waits for a person to approve request %s", what, approvalID)
}

func noticeCallWaiting(call client.Call, approvalID string) { noticeWaiting(call.String(), approvalID) }

// noticeLink ends its line with the link, which the terminal alone wraps, so that it can be clicked.
func noticeLink(link string) {
	notice("the agent needs an account of yours; connect it at %s", link)
}
