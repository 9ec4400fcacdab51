package mcp

import (
	"context"
	"math"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/api"
)

const (
	// heartbeat is the longest that a reply stays silent. Clients and proxies give up on one after a minute.
	heartbeat = 5 * time.Second
	// nudge is what a notice adds to the progress if it has no more to report, since progress must rise.
	nudge = 0.001
)

// notice is news of a call. The zero notice says that the call has stopped waiting.
type notice struct {
	done, total float64
	message     string
	// counted is true if done is the tool's own count.
	counted bool
	// waiting is set if the call waits for a person.
	waiting *api.MCPWaiting
}

// visit is a request that waits for a call's result: the one that made the call, or a retry that has taken its place.
type visit struct {
	req *request
	// ctx is the SDK's, which ties a notification to the request.
	ctx           context.Context
	session       *sdk.ServerSession
	progressToken any
	// reached is the last progress that was sent, and last the notice that a heartbeat repeats.
	reached float64
	last    notice
	// taken gets a retry's call, or nil if the call is no longer there for it.
	taken chan *call
}

// attend keeps a request's client informed until the call is over, or until it must return to ask the user.
func (c *call) attend(v *visit) *sdk.CallToolResult {
	req := v.req
	var cancellations <-chan letter
	if req.session.Name != "" {
		var stop func()
		cancellations, stop = c.mail.listen(c.caller, req.cancelAddress(req.ID))
		defer stop()
	}
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	// Nothing is written before the issuer has checked the caller.
	var notices <-chan notice
	var questions <-chan question
	var ticks <-chan time.Time
	for hungUp, decided := req.ctx.Done(), c.decided; ; {
		select {
		case <-decided:
			req.stream.checked()
			req.freeSlot()
			decided, notices, questions, ticks = nil, c.notices, c.questions, ticker.C
		case <-hungUp: // No reply can be resumed, so nobody would get the result.
			hungUp = nil
			c.cancel(errCancelled)
		case <-cancellations:
			c.cancel(errCancelled)
		case n := <-notices:
			v.tell(n)
		case <-ticks:
			v.beat()
		case q := <-questions:
			if req.newer {
				v.catchUp(c.notices)
				return c.park(q)
			}
			c.askInStream(req, q)
		case <-c.done:
			if !isClosed(c.decided) {
				req.refuseAsHTTP(c.refused)
				return c.result
			}
			req.stream.checked()
			v.catchUp(c.notices)
			return c.result
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (v *visit) catchUp(notices <-chan notice) {
	for range len(notices) {
		v.tell(<-notices)
	}
}

func (v *visit) tell(n notice) {
	v.last = n
	if n.counted || n.waiting != nil {
		v.beat()
	}
}

// beat sends the latest notice, or a comment to a client that asked for none.
func (v *visit) beat() {
	if v.progressToken == nil {
		v.req.stream.send(": working\n\n")
		return
	}
	if v.last.done > v.reached {
		v.reached = v.last.done
	} else {
		v.reached = max(v.reached+nudge, math.Nextafter(v.reached, math.MaxFloat64))
	}
	progress := &sdk.ProgressNotificationParams{ProgressToken: v.progressToken, Progress: v.reached, Message: v.last.message}
	if v.last.waiting != nil {
		progress.Meta = sdk.Meta{api.MCPWaitingKey: v.last.waiting}
	}
	if v.last.total > 0 {
		progress.Total = max(v.last.total, v.reached)
	}
	_ = v.session.NotifyProgress(v.ctx, progress) // If the client has gone, the request's context ends.
}
