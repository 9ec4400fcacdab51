// Package tool is the contract between the issuer's MCP server and the backends whose actions it offers as tools. The
// server knows the client, decides each call, and holds its lease. A Runner knows what the action does.
package tool

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

// Runner is a backend that can carry out some of its actions itself.
type Runner interface {
	// Describe returns the tools among the actions, by the action's name. It leaves out an action that is no tool, or
	// that must be hidden. A tool's InputSchema is a map[string]any for an object that has only what the grant leaves
	// free. The server adds the action's arguments and sets the name, and changes nothing that it is given. Describe
	// is called for every list and every call, so it is quick.
	Describe(ctx context.Context, principal string, actions []backends.Action) map[string]*mcp.Tool
	// Run carries out one call, and has the issuer record it first. It returns soon after ctx or the lease ends, and
	// the lease is not reported as ended before then. No secret is in what it returns or passes on. A *refusal.Error
	// is shown to the model, and any other error only to the operator.
	Run(ctx context.Context, call Call) (*mcp.CallToolResult, error)
}

// Contained is a Runner whose leases can be cheap: they then take one commit to begin and one to end, and Revoke is
// called only for a lease that something else stops.
type Contained interface {
	// Contained reports that Issue has no effect and does no I/O, and that nothing is left to revoke once Run returns.
	Contained() bool
}

// Call is one call of a tool, whose lease is active.
type Call struct {
	Action backends.Action
	// Tool is the name by which the client knows it, for the audit log.
	Tool  string
	Lease *store.Lease
	// Token is the lease's access token, which the client never sees.
	Token secret.Value
	// Fields and Connection are those of the lease's credential.
	Fields     map[string]secret.Value
	Connection map[string]string
	// Input is a JSON object with the free parts, exactly as a person may have approved them. It names no member twice.
	Input jsontext.Value
	// MayContinue is called, before Run returns, if the call may go on at the backend. Even a Contained lease is then
	// revoked, so that its receipt can have a caveat. It is never nil.
	MayContinue func()
	// Progress tells the client how far the call is. It is never nil.
	Progress func(done, total float64, message string)
	// Elicit asks the client's user, and waits for the answer. It fails at once if the client cannot be asked in
	// that way. It is never nil.
	Elicit func(ctx context.Context, question *mcp.ElicitParams) (*mcp.ElicitResult, error)
	// Seal turns a JSON value into text that the client can neither read nor change. Unseal opens it in a later call of
	// the same session, action and arguments that gives the same scope, on any replica. Neither is nil.
	Seal   func(value any, scope string) string
	Unseal func(text string, value any, scope string) bool
}
