// Package protocol is the contract between the gateway's core and the protocols that it speaks. The core knows leases,
// the upstream's secret, the audit log and how to cut a request. A protocol knows what a request means: it decides
// whether the grant allows it, and builds the request that goes upstream. It never sees the secret.
package protocol

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// The reasons for a refusal that only the gateway gives.
const (
	OutsideGrant   refusal.Reason = "outside_grant"
	NoEventStream  refusal.Reason = "no_event_stream"
	UpstreamFailed refusal.Reason = "upstream_failed"
)

// NewTokenDelay is how long GitHub may refuse a token that it has just made. Its SDKs try again meanwhile, and git
// does not.
const NewTokenDelay = 5 * time.Second

// Scope is a grant with its arguments filled in: what one lease allows. Its JSON is kept with the lease, so that is a
// stored format, to which fields are only ever added.
type Scope interface {
	// Serve answers one request. It returns an error only if it has written no reply. The core then answers with the
	// refusal, and records it unless the request has been recorded.
	Serve(call *Call) error
}

// Call is one request of an agent whose lease is alive.
type Call struct {
	Core
	Writer  http.ResponseWriter
	Request *http.Request
	// Path is the request's path below the gateway's route, percent-encoded as it came.
	Path  string
	Lease *store.Lease
	// URL is the gateway's address, and Upstream the base URL of the API behind it.
	URL, Upstream string
	// Summary names the request in the audit log and in refusals. It starts as the method and the path. A protocol
	// may put in something better, which is short and holds no secret.
	Summary string
	// LinkKey is the lease's key for signing links, if its scope signs any. All replicas have it, and the agent does not.
	LinkKey []byte
	// SecretParameter is the query parameter in which the core sends the secret, if it does.
	SecretParameter string
	// CutNotice, while it is set, is written at the end of a relayed reply that is cut, in place of breaking the
	// connection. It tells the client of the cut in its own protocol.
	CutNotice []byte
}

// Outside returns the refusal of a request that the grant does not allow. why goes into the audit log.
func (c *Call) Outside(why error) *refusal.Error {
	return refusal.New(OutsideGrant, "This lease of %s does not allow that: %v.", c.Lease.Action, why)
}

// Core is what the core does for one request. The usual order is ReadBody, Record, Send and Relay.
type Core interface {
	// ReadBody reads the whole body, within max_body_bytes, and returns what inspect makes of it. Few large bodies
	// are inspected at a time.
	ReadBody(inspect func(body []byte) error) error
	// BeginSlowCheck takes the place of ReadBody for a request that takes long to check. It returns a context that ends
	// with the lease, and from then on a revocation interrupts reads of the body. Send may be used after it, for reads
	// that the check needs.
	BeginSlowCheck() (context.Context, error)
	// Record makes the request's audit record durable. An error means that the request is refused, and has been
	// recorded as that.
	Record(use Use) error
	// Deny records a refusal that the protocol will answer in its own way. It returns the refusal to show.
	Deny(why *refusal.Error) error
	// Result records what the upstream made of a recorded request, even if the lease has ended since.
	Result(details []string)
	// Send adds the secret to a request and sends it, if the lease is still alive. The caller closes the reply's
	// body, which is never compressed.
	Send(out Request) (*http.Response, error)
	// Relay passes a reply to the agent with the secret masked, until the lease ends. If adjust is not nil, it may
	// change the headers that the agent gets; from is the upstream's, masked.
	Relay(reply *http.Response, adjust func(to, from http.Header))
	// Upgrade is Send for a request with an Upgrade header, over an HTTP/1.1 connection of its own. A reply with the
	// status 101 is for Tunnel, and any other for Relay.
	Upgrade(out Request) (*http.Response, error)
	// Tunnel passes on a reply that switches protocols, and then copies bytes both ways until one side or the lease
	// ends. It cannot mask the secret in them. adjust is as for Relay. An error means that nothing was written.
	Tunnel(reply *http.Response, adjust func(to, from http.Header)) error
}

// Use is how a request is charged to its lease.
type Use struct {
	// Counts says that it is one of the grant's max_uses.
	Counts bool
	// Details, if there are any, each get an audit record, in place of the one for the call's Summary.
	Details []string
	// Quotas, for a use that counts, are the entries of the grant that allow it. The first that has room is charged,
	// and Charged, if it is not nil, is set to its Entry.
	Quotas  []Quota
	Charged *int
}

// Quota is how many uses one entry of a grant has.
type Quota = store.Quota

// Request is a request for the upstream.
type Request struct {
	// Path and Query are percent-encoded. Path is below the upstream, or below Base if that is set.
	Method, Base, Path, Query string
	Header                    http.Header
	// Body is sent with its length. Stream takes its place for a body that is too large to hold.
	Body   []byte
	Stream io.Reader
	// Once keeps the request from being sent again when a connection that was reused closes.
	Once bool
	// BasicUser, if set, sends the secret as that user's password, and not as the config says.
	BasicUser string
	// Anonymous sends no secret. A check learns from it whether the upstream needs one.
	Anonymous bool
}

// Connector is a Scope whose client needs more than the gateway's url.
type Connector interface {
	// Connect adds to a credential's connection, which has url.
	Connect(connection map[string]string)
}
