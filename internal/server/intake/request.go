package intake

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
)

const (
	// smallRequest is the most memory that a request may take without a claim on the budget. An end, a release or an
	// admin's revocation takes far less.
	smallRequest = 48 << 10
	// valueBytes and objectBytes are what parsing adds for each value, and for each JSON object.
	valueBytes  = 64
	objectBytes = 400
)

// request is one request in its handler.
type request struct {
	in   *Intake
	seat *seat
	// headerBytes and parsedBytes estimate the memory of the headers, and of the body once it is parsed.
	headerBytes, parsedBytes int64
	// claims and stalls are guarded by Intake.mu. stalls counts the reads and writes that are under way.
	claims []*throttle.Claim
	stalls int
}

func (in *Intake) handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, crowded := in.begin(r)
		if crowded {
			// Seats then change hands even if no client ever pauses.
			w.Header().Set("Connection", "close")
		}
		if req == nil {
			in.turnAway(w, r, busy())
			return
		}
		defer req.end()
		if req.headerBytes > smallRequest {
			if why := req.claim(req.headerBytes); why != nil {
				in.turnAway(w, r, why)
				return
			}
		}
		inner := *r // net/http keeps its own body.
		if r.ContentLength != 0 {
			inner.Body = &body{ReadCloser: r.Body, req: req, counted: !in.opts.OwnBudget(r)}
		}
		next.ServeHTTP(&reply{w, req}, &inner)
	})
}

// begin moves a request into its connection's seat, or into another if that is taken. It returns nil if there is none.
func (in *Intake) begin(r *http.Request) (req *request, crowded bool) {
	c, peer := r.Context().Value(connKey{}).(*conn), in.opts.Peer(r)
	req = &request{in: in, headerBytes: headerBytes(r)}
	in.mu.Lock()
	defer in.mu.Unlock()
	crowded = in.full()
	seated := c.idle != nil || !c.closed && in.makeRoom()
	if !seated || c.closed { // Making room may have closed this very connection.
		return nil, true
	}
	in.remove(c.idle)
	c.idle, c.used = nil, true
	req.seat = in.add(c, peer, false)
	return req, crowded
}

func (req *request) end() {
	in, c := req.in, req.seat.conn
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, claim := range req.claims {
		claim.Release()
	}
	in.remove(req.seat)
	if len(c.seats) == 0 && !c.closed {
		// net/http may yet wait for the rest of an unread body, and keeps the headers meanwhile.
		c.idle = in.add(c, c.peer, true)
		if req.headerBytes > smallRequest/8 {
			in.setBytes(c.idle, req.headerBytes)
		}
	}
}

func headerBytes(r *http.Request) int64 {
	size := 2*len(r.RequestURI) + valueBytes*strings.Count(r.URL.RawQuery, "&")
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + 2*valueBytes
		}
	}
	return int64(size)
}

// parsedBytes estimates the memory of a part of a form or of JSON, as text and as values.
func parsedBytes(text []byte) int64 {
	size := 2 * len(text)
	for _, c := range text {
		switch c {
		case ',', '&', '[':
			size += valueBytes
		case '{':
			size += objectBytes
		}
	}
	return int64(size)
}

// claim takes room in the budget of large requests, until the request ends.
func (req *request) claim(bytes int64) *refusal.Error {
	claim, err := req.in.large.Try(req.seat.peer.String(), bytes)
	switch {
	case errors.Is(err, throttle.ErrShareSpent):
		return refusal.New(refusal.RateLimited, "Your address has too many large requests in progress; try again shortly.").Retry(time.Second)
	case err != nil:
		return busy()
	}
	req.in.mu.Lock()
	defer req.in.mu.Unlock()
	req.claims = append(req.claims, claim)
	return nil
}

// stall counts a read or a write that begins (1) or ends (-1).
func (req *request) stall(change int) {
	req.in.mu.Lock()
	defer req.in.mu.Unlock()
	req.stalls += change
	req.seat.waiting = req.stalls > 0
}

// beginWrite is stall(1), and starts the seat's age again, so that a long reply which is being read is never old. A
// read does not, or a body that trickles in would stay young.
func (req *request) beginWrite() {
	req.in.mu.Lock()
	if req.stalls == 0 {
		req.seat.since = time.Now()
	}
	req.in.mu.Unlock()
	req.stall(1)
}

// hold records how much memory the request has while it is still arriving.
func (req *request) hold(bytes int64) {
	req.in.mu.Lock()
	defer req.in.mu.Unlock()
	req.in.grow(req.seat, bytes)
}

// body is a request's body. If there is no room to parse it, it ends with a refusal in place of io.EOF.
type body struct {
	io.ReadCloser
	req     *request
	counted bool
	read    int64
	// err is what ended a counted body.
	err error
}

func (b *body) Read(p []byte) (int, error) {
	req := b.req
	if b.err != nil {
		return 0, b.err
	}
	if b.counted {
		req.hold(req.headerBytes + 2*b.read) // A buffer that grows can be half empty.
	}
	req.stall(1)
	n, err := b.ReadCloser.Read(p)
	req.stall(-1)
	if !b.counted {
		return n, err
	}
	b.read += int64(n)
	req.parsedBytes += parsedBytes(p[:n])
	if errors.Is(err, io.EOF) {
		req.hold(0)
		if req.headerBytes+req.parsedBytes > smallRequest {
			if why := req.claim(req.parsedBytes); why != nil {
				err = why
			}
		}
	}
	b.err = err
	return n, err
}

// reply notes when a request waits for its client to read.
type reply struct {
	http.ResponseWriter
	req *request
}

func (w *reply) Write(p []byte) (int, error) {
	w.req.beginWrite()
	defer w.req.stall(-1)
	return w.ResponseWriter.Write(p)
}

// FlushError and Unwrap are for http.ResponseController.
func (w *reply) FlushError() error {
	w.req.beginWrite()
	defer w.req.stall(-1)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *reply) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func busy() *refusal.Error {
	return refusal.New(refusal.Overloaded, "The issuer is overloaded; try again shortly.").Retry(time.Second)
}

// turnAway answers a request that reaches no handler.
func (in *Intake) turnAway(w http.ResponseWriter, r *http.Request, why *refusal.Error) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Retry-After", "1")
	if in.opts.Refuse == nil || !in.opts.Refuse(w, r, statusOf(why), why) {
		refuse(w, why)
	}
}

func statusOf(why *refusal.Error) int {
	if why.Reason == refusal.RateLimited {
		return http.StatusTooManyRequests
	}
	return http.StatusServiceUnavailable
}

// refuse writes a refusal in the API's form.
func refuse(w http.ResponseWriter, why *refusal.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusOf(why))
	// The write fails only if the caller has gone.
	_ = json.MarshalWrite(w, api.Error{Code: "temporarily_unavailable", Description: why.Message, Reason: string(why.Reason)})
}
