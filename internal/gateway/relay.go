package gateway

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// writeTimeout bounds each write to the agent. It replaces the server's deadline for the whole reply, which is too
// short for a stream.
const writeTimeout = 2 * time.Minute

// cutNoticeWait is how long an agent has to read the notice that ends a cut reply.
const cutNoticeWait = 200 * time.Millisecond

var errLockLost = errors.New("the serving lock has ended")

// replyHeaders are passed on to the agent, as are the headers about rate limits.
var replyHeaders = []string{
	"Content-Disposition", "Content-Language", "Content-Type", "Etag", "Last-Modified", "Link", "Location",
	"Mcp-Session-Id", "Request-Id", "Retry-After", "X-Request-Id",
}

func (c *Config) forwardsReplyHeader(name string) bool {
	return slices.Contains(replyHeaders, name) || slices.Contains(c.ReplyHeaders, name) ||
		strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Ratelimit")
}

// Relay implements protocol.Core.
func (c *call) Relay(reply *http.Response, adjust func(to, from http.Header)) {
	redactor, to := c.backend.redactor(c.sent), c.Writer.Header()
	redactor.maskHeader(reply.Header)
	for name, values := range reply.Header {
		if c.backend.config.forwardsReplyHeader(name) {
			to[name] = append(to[name], values...)
		}
	}
	if to["Content-Type"] == nil {
		to["Content-Type"] = nil // Or net/http would guess one.
	}
	if reply.ContentLength > 0 {
		to.Set("Content-Length", strconv.FormatInt(reply.ContentLength, 10))
	}
	if adjust != nil {
		adjust(to, reply.Header)
	}
	c.Writer.WriteHeader(reply.StatusCode)
	if c.relayBody(reply, redactor) != nil && !c.writeCutNotice() {
		// A reply that was cut short must not look complete.
		panic(http.ErrAbortHandler)
	}
}

// writeCutNotice ends a cut reply with the call's CutNotice. It reports whether there was one, and it was sent.
func (c *call) writeCutNotice() bool {
	if c.CutNotice == nil {
		return false
	}
	control := http.NewResponseController(c.Writer)
	_ = control.SetWriteDeadline(time.Now().Add(cutNoticeWait))
	_, err := c.Writer.Write(c.CutNotice)
	return err == nil && control.Flush() == nil
}

// relayBody copies the reply's body to the agent through the redactor, and stops as soon as the serving lock ends.
func (c *call) relayBody(reply *http.Response, redactor *redactor) error {
	control := http.NewResponseController(c.Writer)
	// A write that is blocked, because the agent has stopped reading, must also end with the lock.
	var grace time.Duration
	if c.CutNotice != nil {
		grace = cutNoticeWait // A deadline that has passed would reset an HTTP/2 stream.
	}
	defer whenDone(c.lock.ctx, func() { _ = control.SetWriteDeadline(time.Now().Add(grace)) })()
	write := func(p []byte) error {
		// Set the deadline first and check the lock second: if this overwrites the interrupting deadline, the
		// check sees that the lock has ended.
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
		if !c.lock.valid() {
			return errLockLost
		}
		if _, err := c.Writer.Write(p); err != nil && len(p) > 0 {
			return err
		}
		return control.Flush()
	}
	if reply.ContentLength < 0 {
		if err := write(nil); err != nil {
			return err
		}
	}
	return redactor.copy(write, reply.Body)
}
