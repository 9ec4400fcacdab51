package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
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
			Route: route, Tool: out.Tool, Arguments: out.Arguments, Progress: r.Progress, Elicit: r.Elicit, Left: r.lock.left,
			Reroute: func() (mcpclient.Route, error) { return r.reroute(ctx, out.Endpoint) },
			Unseen:  func(caveat string) { r.leaveCaveat(ctx, caveat) },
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

// leaveCaveat stores a sentence for the lease's receipt. The serving lock is still held, so no revocation has missed it.
func (r *toolRun) leaveCaveat(ctx context.Context, caveat string) {
	r.Lingers()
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
	// A command dies with its issuer.
	if lapsed && len(caveats) == 0 && !b.config.MCP.IsCommand() {
		rev.Caveat("An issuer stopped before this call was seen to end, so the MCP server may still carry it out.")
	}
	return nil
}

// ListTools implements pins.Lister.
func (b *Backend) ListTools(ctx context.Context) (pins.Set, error) {
	route, err := b.sharedRoute(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("cannot get the server's secret: %w", err)
	}
	return b.mcp.List(ctx, route)
}

// checkMCP is Check for a backend with an mcp section. It starts the server, or connects to it, and calls no tool.
func (b *Backend) checkMCP(ctx context.Context, actions []backends.Action) []backends.Finding {
	listed, err := b.ListTools(ctx)
	if err != nil && b.provider != nil && !b.config.hasSecret() {
		return append(b.checkAccounts(), backends.Finding{Message: "to compare the server's tools with the pins, give the backend a secret_file beside account"})
	}
	if err != nil {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf("cannot list the server's tools: %v", err)}}
	}
	grants := map[string]*mcpclient.Grant{}
	for _, action := range actions {
		if g, ok := action.Grant.(*Grant); ok {
			grants[action.Name] = g.Tool
		}
	}
	findings := b.mcp.Check(listed, grants)
	if gaps := b.config.MCP.AcceptGaps; len(gaps) > 0 {
		findings = append(findings, backends.Finding{Message: fmt.Sprintf("the server may run without these parts of confinement: %q", gaps)})
	}
	if b.config.hasSecret() && !b.config.MCP.IsCommand() && b.listsWithoutSecret(ctx) {
		findings = append(findings, backends.Finding{Message: "the server lists its tools to anyone, so its secret was not put to the test"})
	}
	return findings
}

func (b *Backend) listsWithoutSecret(ctx context.Context) bool {
	// These tools are not compared with the pins.
	stranger, err := mcpclient.Open(nil, b.env)
	if err != nil {
		return false
	}
	defer stranger.Close()
	send := func(req *http.Request) (*http.Response, error) {
		return b.sendMCP(req, "", b.config.endpoint(), secret.Value{}, nil)
	}
	_, err = stranger.List(ctx, mcpclient.Route{Send: send, NewMask: func() func([]byte) { return maskOf(nil) }})
	return err == nil
}
