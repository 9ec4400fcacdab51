package broker

import (
	"errors"
	"maps"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/secret"
)

// The files in a broker's folder. A caller must be able to read the password, since
// older kernels cannot keep a confined program from a socket.
const (
	socketName   = "socket"
	passwordName = "password"
)

// The operations. A connection carries one request, and its replies, as JSON. Their texts must not change, since the
// program may be upgraded under a run.
const (
	// opAcquire gets a lease for the caller alone, which is released when the caller stops writing or dies.
	opAcquire = "hold"
	// opToolLease gets the lease for a command of a mapped tool. If the reply says Held, it is released as opAcquire's is.
	opToolLease = "fetch"
	opActions   = "actions"
	// opMCP is followed by a bridge.Request, for the issuer's MCP server. Hanging up cancels it.
	opMCP = "mcp"
	// opWatch gets an empty Notice for each turn that opens.
	opWatch = "watch"
	// The agent's hooks send the rest.
	opPrompt    = "open"
	opStop      = "end"
	opInterrupt = "interrupt"
	opToolCall  = "tool call"
)

type request struct {
	Password, Op string
	// For opToolLease, Call has only the Command, and the Action if the command names one.
	Call       Call
	Tool, Repo string
	// Helper says that the caller is a credential helper, which does not outlive the request.
	Helper bool
	// Ref is the agent's id for a prompt or a tool call, and Text the latter's command.
	Ref, Text string

	// mcp travels as a second JSON value, after the password has been checked.
	mcp bridge.Request
	// onNotice stays with the client, and gets each Notice among the replies.
	onNotice func(bridge.Notice)
}

// reply is final unless it names an Approval or has a Notice.
type reply struct {
	Approval string
	Notice   *bridge.Notice `json:",omitempty"`
	Lease    *wireLease
	// Action is the lease's. Held says that it ends when the caller hangs up.
	Action string
	Held   bool
	Offers []Offer
	// Caveat comes with the end of a lease whose credential may still work.
	Caveat string
	// Result or ProtocolError is the answer to opMCP.
	Result        jsontext.Value `json:",omitempty"`
	ProtocolError *jsonrpc.Error `json:",omitempty"`
	// Error comes with the issuer's Reason, or Unreachable, or neither.
	Error, Reason string
	Unreachable   bool
}

// wireLease is a lease whose JSON includes its secrets.
type wireLease client.Lease

func (l *wireLease) MarshalJSON() ([]byte, error) {
	return json.Marshal((*client.Lease)(l), api.RevealSecrets)
}

// replyOf returns the reply that reports err, which may be nil. [reply.err] turns it back.
func replyOf(err error) reply {
	if err == nil {
		return reply{}
	}
	if protocolErr, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return reply{ProtocolError: protocolErr}
	}
	return reply{Error: err.Error(), Reason: client.Reason(err), Unreachable: errors.Is(err, client.ErrUnreachable)}
}

func (r reply) err() error {
	switch {
	case r.ProtocolError != nil:
		return r.ProtocolError
	case r.Reason != "":
		return &client.Error{Reason: r.Reason, Message: r.Error}
	case r.Unreachable:
		return unreachable(r.Error)
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

func (r reply) lease() *client.Lease {
	// A run of an earlier release, whose program has been upgraded under it, sends only the named fields.
	if l := r.Lease; l != nil && l.Credential == nil {
		l.Credential = map[string]secret.Value{
			"token": l.Token, "username": secret.New(l.Username), "password": l.Password,
			"access_key_id": secret.New(l.AccessKeyID), "secret_access_key": l.SecretAccessKey, "session_token": l.SessionToken,
		}
		maps.DeleteFunc(l.Credential, func(_ string, value secret.Value) bool { return value.IsZero() })
	}
	return (*client.Lease)(r.Lease)
}

// unreachable is an error that matches client.ErrUnreachable, but has its own text.
type unreachable string

func (u unreachable) Error() string      { return string(u) }
func (unreachable) Is(target error) bool { return target == client.ErrUnreachable }
