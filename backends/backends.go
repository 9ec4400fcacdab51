// Package backends is the contract between the issuer and whatever mints credentials.
// A backend is one package whose section of the config file is a [Driver], and which
// passes the suite in backendtest. Nothing else knows its kind of credential: the optional
// interfaces [Deliverer], [Describer], [Initializer] and [Guide] tell the commands about it.
//
// A backend is honest about revocation: it reports a credential as ended only
// when it no longer works. Its errors are shown to admins and in receipts, so
// they hold no secret and no raw reply from upstream.
package backends

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// Driver is one backend's section of the config file: a pointer to a struct whose fields
// have a yaml tag, and a doc tag of one sentence. It is decoded strictly, as a Grant is, and
// then its method Validate() error is called, if it has one. Only Open may read a file or
// the network, so that policy can be tested where no secret is at hand.
type Driver interface {
	// NewGrant returns a pointer to decode an action's grant into.
	NewGrant() Grant
	Open(ctx context.Context, env Env) (Backend, error)
}

// File is the type of a setting that names a file. The path is taken relative to the config
// file, and the file is hidden from confined agents, unless its key is ca_file or cert_file.
// Its methods Read, Secret and CertPool take it as people save it: with a byte order mark,
// CRLF or a last line break.
type File = setting.File

// Grant says what an action's credential may do, with placeholders for its arguments.
type Grant interface {
	// Compile checks the grant once, and returns the arguments that narrow it.
	Compile(action *binding.Action) (used []string, err error)
	// Render returns the effective grant for canonical arguments. It goes into
	// the audit log and to Issue. An error is shown to the caller.
	Render(args binding.Args) (json.RawMessage, error)
}

// Action is a catalogue entry with its compiled grant.
type Action struct {
	binding.Action
	Grant Grant
}

// Backend mints and revokes. Its methods are called concurrently, and on any replica.
type Backend interface {
	// Issue mints one credential, and is never repeated for a lease. If it fails,
	// Revoke follows with the last handle given to Request.Record, even if Record failed.
	Issue(ctx context.Context, req Request) (Credential, error)
	// Revoke is repeated until it returns no error, which means that the credential
	// no longer works. That includes its lapsing: the issuer never assumes so.
	Revoke(ctx context.Context, rev Revocation) (How, error)
	// Close stops background work.
	Close() error
}

// Request asks for the credential of one lease.
type Request struct {
	// Lease is 20 lower-case letters and digits, and is never reused.
	Lease string
	// Session is up to 80 lower-case letters, digits and dots.
	Session   string
	Turn      int
	Principal string
	// Agents is the acting agent, followed by its parents.
	Agents []string
	Call   binding.Call
	// Grant is what Grant.Render returned.
	Grant json.RawMessage
	// ExpiresAt is when the issuer will revoke.
	ExpiresAt time.Time
	// Record stores a handle durably, for a backend that must be able to clean up after a
	// crash in the middle of Issue.
	Record func(ctx context.Context, handle []byte) error
}

// Credential is what a backend minted.
type Credential struct {
	// Fields is the credential, under names of the backend's choice, all of which reach
	// the caller. Every field but username and access_key_id is treated as a secret. One
	// named token is also the OAuth access token.
	Fields map[string]secret.Value
	// Connection says where to use it, and holds no secret: host and port, say, or url.
	// With a token, scheme names the Authorization scheme if that is not Bearer.
	Connection map[string]string
	// Name is the backend's own name for it, as its logs show it.
	Name string
	// Handle is all that Revoke needs, even if the action has left the catalogue.
	// It is stored encrypted, and later versions must still read it.
	Handle []byte
	// ValidUntil is when it stops working if nobody revokes it. If that is before
	// the request's ExpiresAt, the lease is shortened to match.
	ValidUntil time.Time
}

// Revocation asks for the end of one lease's credential.
type Revocation struct {
	Lease   string
	Session string
	Turn    int
	// Handle is never empty.
	Handle []byte
	// Caveat is for a Revoke that succeeds but could not see all of the credential's death, as when
	// connections that it opened may live on. The sentence, which holds no secret, is shown in every
	// receipt, and label rules go on treating the lease as alive. It may be nil.
	Caveat func(sentence string)
}

// How says why a credential is known to be dead.
type How string

// The ways that a lease ends.
const (
	// Verified means that we used the credential and saw it refused.
	Verified How = "verified"
	// Accepted means that the backend took the revocation.
	Accepted How = "accepted"
	// Expired means that the credential lapsed.
	Expired How = "expired"
)

// Env is what the issuer lends to a backend.
type Env struct {
	// Name is the backend's name in the config.
	Name string
	// URL is the issuer's public address.
	URL    string
	Log    *slog.Logger
	Now    func() time.Time
	Ledger Ledger
	// Ended reports whether a turn, and its session, have ended: then all their leases
	// are being revoked, and no more will come. It says no if it cannot tell.
	Ended func(ctx context.Context, session string, turn int) (turnEnded, sessionEnded bool)
	// Unwanted returns those of the leases whose credentials must not work: the lease has ended, or
	// dates from a time whose records the store has lost. A backend that can list its credentials
	// asks now and then, and revokes these, since its own service may have gone back in time. A lease
	// that is merely unknown may be another issuer's, and is not returned. It may be nil.
	Unwanted func(ctx context.Context, leases []string) ([]string, error)
	// Sign makes a JWT with the issuer's key.
	Sign func(typ string, claims any) (secret.Value, error)
	// Use is for a Backend that is also an http.Handler, which the issuer serves under
	// /gateway/NAME with that prefix taken off. It checks that token is the access token of a
	// live lease of this backend, records the request in the audit log, and returns the lease's
	// Handle. The request is described without secrets. After any error, refuse it.
	//
	// Use fails once a lease has been stopped, but cuts nothing: Revoke must see to the
	// requests that are in flight.
	Use func(ctx context.Context, token, request string) (handle []byte, err error)
	// Sandbox is for a backend that starts programs of others. It may be nil.
	Sandbox func() Sandbox
}

// Sandbox says where a program that a backend starts may keep its files, and what it must be kept from.
type Sandbox struct {
	// Homes is a folder that no confined agent can reach. A backend uses only the entry that has its name.
	Homes string
	// Hide is the issuer's own files, and Protect what the program must not change.
	Hide, Protect []string
}

// Ledger is a backend's own durable memory, shared by all replicas. It is not
// encrypted, so it holds no secret.
type Ledger interface {
	// Put stores value under key, to be forgotten at some time after until.
	Put(ctx context.Context, key string, value []byte, until time.Time) error
	// List returns the values whose keys start with prefix.
	List(ctx context.Context, prefix string) (map[string][]byte, error)
	// Exclusive waits until no replica runs under the same name, and runs fn. Its
	// context ends before the lock lapses, but a paused process can outlive both.
	Exclusive(ctx context.Context, name string, fn func(context.Context) error) error
}
