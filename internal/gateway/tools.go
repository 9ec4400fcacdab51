package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
)

var _ tool.Runner = (*Backend)(nil)

// Describe implements tool.Runner.
func (b *Backend) Describe(_ context.Context, principal string, actions []backends.Action) map[string]*mcp.Tool {
	tools := map[string]*mcp.Tool{}
	var names []string
	var pinned []*mcpclient.Grant
	for _, action := range actions {
		switch g, _ := action.Grant.(*Grant); {
		case g == nil:
		case g.Tool != nil:
			names, pinned = append(names, action.Name), append(pinned, g.Tool)
		case g.HTTP.MCPInput() != nil:
			tools[action.Name] = &mcp.Tool{Description: action.Description, InputSchema: g.HTTP.MCPInput()}
		case g.httpTool(action).Tool != nil:
			tools[action.Name] = g.httpTool(action).described
		}
	}
	if pinned == nil || b.config.MCP == nil {
		return tools
	}
	route := func(ctx context.Context) (mcpclient.Route, error) { return b.sharedRoute(ctx, principal) }
	for i, described := range b.mcp.Describe(pinned, route) {
		if described != nil {
			tools[names[i]] = described
		}
	}
	return tools
}

// Contained implements tool.Contained. It is false with github, whose tokens must be minted and revoked.
func (b *Backend) Contained() bool { return b.github == nil }

// Run implements tool.Runner.
func (b *Backend) Run(ctx context.Context, call tool.Call) (*mcp.CallToolResult, error) {
	g, _ := call.Action.Grant.(*Grant)
	if g != nil && g.HTTP.MCPInput() == nil && g.httpTool(call.Action).Tool != nil {
		return b.runHTTP(ctx, call, g.httpTool(call.Action).Tool)
	}
	if g == nil || g.Tool == nil && g.HTTP.MCPInput() == nil {
		return nil, fmt.Errorf("%s is not a tool", call.Action.Name)
	}
	r, err := b.openRun(ctx, call)
	if err != nil {
		return nil, err
	}
	return r.callMCP(ctx, g)
}

// toolRun is one call of a tool, whose lease was alive a moment ago.
type toolRun struct {
	tool.Call
	backend *Backend
	handle  handle
	// lock and secret are set by serve. A server that needs no secret has none.
	lock   *servingLock
	secret secret.Value
}

func (b *Backend) openRun(ctx context.Context, call tool.Call) (*toolRun, error) {
	r := &toolRun{Call: call, backend: b}
	l, stored, err := b.leases.OpenLease(ctx, call.Token.Reveal())
	switch {
	case err != nil:
		return nil, err
	case l == nil || stored == nil:
		return nil, refusal.New(refusal.InvalidToken, "This call's lease has ended, so nothing was done.")
	case json.Unmarshal(stored, &r.handle) != nil, l.Backend != b.env.Name,
		r.handle.Upstream != b.config.Upstream, !b.matchesSecretSource(&r.handle):
		return nil, errors.New("the lease is not one of this backend as it is now")
	}
	r.Lease = l
	return r, nil
}

// deny records a refusal, and returns it.
func (r *toolRun) deny(ctx context.Context, summary string, why *refusal.Error) error {
	if !r.backend.refusalRates.Allow(r.Lease.Session) {
		return why
	}
	_, err := r.backend.leases.Use(context.WithoutCancel(ctx), r.Lease, issuer.Use{Request: summary, Refused: why})
	return err
}

// serve records the call, and runs send with a context that ends with the lease. The lease is not reported as ended
// until send has returned. use has the call's summary and quotas.
func (r *toolRun) serve(ctx context.Context, use issuer.Use, send func(context.Context) error) error {
	b, agent := r.backend, r.Lease.Agents[0]
	if busy := b.acquireSlot(agent); busy != nil {
		return b.leases.Throttled(agent, busy)
	}
	defer b.releaseSlot(agent)
	memory, why := awaitRoom(ctx, b.budget.memory, agent, requestBytes+int64(len(r.Input)))
	if why != nil {
		return why
	}
	defer memory.Release()
	r.secret = secret.New(r.handle.Secret)
	if b.source != nil {
		if r.secret, why = b.secretFor(ctx, r.Lease.Principal); why != nil {
			return r.deny(ctx, use.Request, why)
		}
	}
	if r.lock, why = b.acquireLock(r.Lease); why != nil {
		return why
	}
	defer b.releaseLock(r.lock)
	use.Hold, use.MaxUses = r.lock.name, r.handle.Scope.MaxUses
	until, err := b.leases.Use(context.WithoutCancel(ctx), r.Lease, use)
	if err != nil {
		return err
	}
	r.lock.extend(until)
	sendCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.lock.ctx, cancel)()
	if !r.lock.valid() {
		return errCut()
	}
	err = send(sendCtx)
	// The end of the lease follows at once, and releases the lock in the same transaction, which saves a commit. If
	// something else ends the lease just now, that revocation waits for the lock to lapse.
	if err == nil && sendCtx.Err() == nil && b.Contained() {
		b.mu.Lock()
		r.lock.endsWithLease = true
		b.mu.Unlock()
	}
	if err != nil && refusal.Of(err) == nil && !r.lock.valid() {
		return errCut()
	}
	return err
}
