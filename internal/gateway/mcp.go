package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
)

const (
	// caveatKey starts the ledger's key for the caveat of a lease whose call was cut. Any replica may revoke the lease.
	caveatKey  = "caveat/"
	caveatLife = 24 * time.Hour
)

// callMCP calls a tool of the MCP server behind the gateway.
func (r *toolRun) callMCP(ctx context.Context, g *Grant) (result *mcp.CallToolResult, err error) {
	b := r.backend
	out, err := r.matchMCP(g)
	use := issuer.Use{Request: fmt.Sprintf("tools/call %.128s", out.Tool), Quotas: out.Quotas}
	if err != nil {
		return nil, r.deny(ctx, use.Request, cmp.Or(refusal.Of(err), (&protocol.Call{Lease: r.Lease}).Outside(err)))
	}
	err = r.serve(ctx, use, func(ctx context.Context) error {
		route, err := r.route(out.Endpoint)
		if err != nil {
			return err
		}
		var claims []*throttle.Claim
		result, err = b.mcp.Call(ctx, mcpclient.Call{
			Route: route, Tool: out.Tool, Arguments: out.Arguments, Progress: r.Progress, Elicit: r.Elicit, TimeLeft: r.lock.timeLeft,
			Reroute: func() (mcpclient.Route, error) { return r.reroute(ctx, out.Endpoint) },
			Caveat:  func(caveat string) { r.storeCaveat(ctx, caveat) },
			Grow: func() error {
				claim, why := awaitRoom(ctx, b.budget.memory, r.Lease.Agents[0], b.config.maxResultBytes())
				if why != nil {
					return refusal.New(why.Reason, "The gateway had no room for the tool's result; the call may have taken effect.")
				}
				claims = append(claims, claim)
				return nil
			},
		})
		for _, claim := range claims {
			claim.Release()
		}
		if why := refusal.Of(err); why != nil && why.Reason == mcpclient.ToolHidden {
			r.recordResult(ctx, use.Request+": not sent, as the tool is not as it was reviewed")
		}
		return err
	})
	return result, err
}

// matchMCP returns the call that the lease allows for the input. Its Tool is set even after an error.
func (r *toolRun) matchMCP(g *Grant) (out rest.ToolCall, err error) {
	b, scope := r.backend, &r.handle.Scope
	switch {
	case int64(len(r.Input)) > b.config.MaxBodyBytes:
		return rest.ToolCall{Tool: r.Tool}, refusal.New(refusal.TooLarge, "The input is larger than %d bytes.", b.config.MaxBodyBytes)
	case scope.Tool == nil || g.Tool == nil:
		return scope.HTTP.MatchTool(r.Input)
	}
	out = rest.ToolCall{Tool: scope.Tool.Name, Endpoint: b.config.endpoint()}
	out.Arguments, err = b.mcp.Arguments(g.Tool, scope.Tool, r.Input)
	return out, err
}

func (r *toolRun) recordResult(ctx context.Context, detail string) {
	if err := r.backend.leases.RecordResult(context.WithoutCancel(ctx), r.Lease, []string{detail}); err != nil {
		r.backend.env.Log.Error("cannot record what became of a call", "lease", r.Lease.ID, "error", err)
	}
}

// storeCaveat stores a sentence for the lease's receipt. The serving lock is still held, so no revocation has missed it.
func (r *toolRun) storeCaveat(ctx context.Context, caveat string) {
	r.MayContinue()
	env := r.backend.env
	if err := env.Ledger.Put(context.WithoutCancel(ctx), caveatKey+r.Lease.ID, []byte(caveat), env.Now().Add(caveatLife)); err != nil {
		env.Log.Error("cannot store a receipt's caveat", "lease", r.Lease.ID, "caveat", caveat, "error", err)
	}
	r.recordResult(ctx, caveat)
}

// reportCutCall gives a lease's receipt the caveat that its call has left, if any. A replica that was killed has left
// only a lapsed serving lock.
func (b *Backend) reportCutCall(ctx context.Context, scope *renderedGrant, lapsed bool, rev backends.Revocation) error {
	if rev.Caveat == nil || scope.Tool == nil && !scope.HTTP.HasTool() {
		return nil
	}
	caveats, err := b.env.Ledger.List(ctx, caveatKey+rev.Lease)
	if err != nil {
		b.env.Log.Error("cannot read a receipt's caveat", "lease", rev.Lease, "error", err)
		return errors.New("the store could not say whether a call was cut")
	}
	for _, caveat := range caveats {
		rev.Caveat(string(caveat))
	}
	// A server on stdio dies with its issuer, so it cannot go on.
	if lapsed && len(caveats) == 0 && !b.config.MCP.IsCommand() {
		rev.Caveat("An issuer stopped before this call was seen to end, so the MCP server may still carry it out.")
	}
	return nil
}
