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
	// progressStep is what a notice adds to the progress if it has no more to report, since progress must rise.
	progressStep = 0.001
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

// waiter is a request that waits for a call's result: the one that made the call, or a retry that has taken its place.
type waiter struct {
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

// await keeps a request's client informed until the call is over, or until it must return to ask the user.
func (c *call) await(w *waiter) *sdk.CallToolResult {
	req := w.req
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
			w.report(n)
		case <-ticks:
			w.sendProgress()
		case q := <-questions:
			if req.newer {
				w.reportPending(c.notices)
				return c.park(q)
			}
			c.askInStream(req, q)
		case <-c.done:
			if !isClosed(c.decided) {
				req.refuseAsHTTP(c.refused)
				return c.result
			}
			req.stream.checked()
			w.reportPending(c.notices)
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

func (w *waiter) reportPending(notices <-chan notice) {
	for range len(notices) {
		w.report(<-notices)
	}
}

func (w *waiter) report(n notice) {
	w.last = n
	if n.counted || n.waiting != nil {
		w.sendProgress()
	}
}

// sendProgress sends the latest notice, or a comment to a client that asked for none.
func (w *waiter) sendProgress() {
	if w.progressToken == nil {
		w.req.stream.send(": working\n\n")
		return
	}
	if w.last.done > w.reached {
		w.reached = w.last.done
	} else {
		w.reached = max(w.reached+progressStep, math.Nextafter(w.reached, math.MaxFloat64))
	}
	progress := &sdk.ProgressNotificationParams{ProgressToken: w.progressToken, Progress: w.reached, Message: w.last.message}
	if w.last.waiting != nil {
		progress.Meta = sdk.Meta{api.MCPWaitingKey: w.last.waiting}
	}
	if w.last.total > 0 {
		progress.Total = max(w.last.total, w.reached)
	}
	_ = w.session.NotifyProgress(w.ctx, progress) // If the client has gone, the request's context ends.
}
