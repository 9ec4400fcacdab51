package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// After BeginSlowCheck, a body may fall bodySlack behind a pace of bodyBytesPerSecond. So a stalled request does
	// not keep others waiting until its lease ends.
	bodySlack          = 30 * time.Second
	bodyBytesPerSecond = 16 << 10
	// finalWriteWait is how long such a request may still write once its lease has ended, to say so.
	finalWriteWait = 100 * time.Millisecond
)

// BeginSlowCheck implements protocol.Core.
func (c *call) BeginSlowCheck() (context.Context, error) {
	if why := c.prepare(); why != nil {
		return nil, why
	}
	until, err := c.backend.leases.Renew(c.Request.Context(), c.Lease, c.lock.name)
	if err != nil {
		return nil, err
	}
	if until.IsZero() {
		return nil, refusal.New(refusal.InvalidToken, "This token's lease has ended; ask for a new one.")
	}
	c.lock.extend(until)
	control := http.NewResponseController(c.Writer)
	// The lease bounds the request in place of the server's deadlines. Setting one fails only for a writer that has none.
	_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
	c.ownsDeadlines = true
	c.Request.Body = &pacedBody{ReadCloser: c.Request.Body, control: control, lock: c.lock, slack: bodySlack}
	c.cleanups = append(c.cleanups, whenDone(c.lock.ctx, func() {
		_, _ = control.SetReadDeadline(longAgo), control.SetWriteDeadline(time.Now().Add(finalWriteWait))
	}))
	return c.ctx, nil
}

// pacedBody is a request's body that fails once it arrives too slowly, or its serving lock has ended.
type pacedBody struct {
	io.ReadCloser
	control *http.ResponseController
	lock    *servingLock
	slack   time.Duration
	err     error
}

func (b *pacedBody) Read(p []byte) (n int, _ error) {
	if b.err != nil {
		return 0, b.err
	}
	began := time.Now()
	// Set the deadline first and check the lock second: if this overwrites the interrupting deadline, the check sees
	// that the lock has ended.
	_ = b.control.SetReadDeadline(began.Add(b.slack))
	if b.lock.valid() {
		n, b.err = b.ReadCloser.Read(p)
	} else {
		b.err = errLockLost
	}
	b.slack = min(bodySlack, b.slack-time.Since(began)+time.Duration(n)*time.Second/bodyBytesPerSecond)
	if errors.Is(b.err, io.EOF) {
		// net/http now watches the connection, and would take the deadline for the agent's hanging up.
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return n, b.err
}

// longAgo is a deadline that interrupts a read or a write.
var longAgo = time.Unix(1, 0)
