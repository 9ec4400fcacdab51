package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// toolRequest marks the context of a request that the issuer makes for a tool call. Its token has never left this
// process, so it needs no DPoP proof.
type toolRequest struct {
	// linkKey takes the place of the lease's, so that a page link outlasts its lease.
	linkKey []byte
	// mask is set by the call that serves the request.
	mask func([]byte) []byte
}

type toolRequestKey struct{}

// cursor is what a result's next_page stands for.
type cursor struct {
	Query   string `json:"q"`
	LinkKey []byte `json:"k"`
}

// httpTool is an action of HTTP requests as a tool. It is zero for any other action.
type httpTool struct {
	*rest.Tool
	described *mcp.Tool
}

// httpTool returns the grant as a tool, and caches it. action is the one that the grant belongs to.
func (g *Grant) httpTool(action backends.Action) *httpTool {
	if known := g.asTool.Load(); known != nil {
		return known
	}
	t := &httpTool{Tool: g.HTTP.Tool()}
	if t.Tool != nil {
		t.described = &mcp.Tool{
			Description: cmp.Or(action.Description, t.Summary()), InputSchema: t.Schema(),
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: t.ReadOnly()},
		}
	}
	g.asTool.Store(t)
	return t
}

// runHTTP writes a call's request, and serves it as if the agent had sent it.
func (b *Backend) runHTTP(ctx context.Context, call tool.Call, t *rest.Tool) (*mcp.CallToolResult, error) {
	var input map[string]jsontext.Value
	if err := json.Unmarshal(call.Input, &input); err != nil {
		return nil, err
	}
	draft, err := t.Draft(call.Lease.Args, input)
	if err != nil {
		return nil, refusal.New(refusal.InvalidDetails, "Cannot call %s: %v.", call.Tool, err)
	}
	// A cursor is sealed to the rest of the input, so the input that is approved and recorded describes the request.
	var sealed string
	_ = json.Unmarshal(input[rest.CursorMember], &sealed) // Anything but a string counts as no cursor.
	delete(input, rest.CursorMember)
	others, err := encode(input)
	if err != nil {
		return nil, err
	}
	page := cursor{Query: draft.Query, LinkKey: []byte(rand.Text()[:20])}
	if sealed != "" && !call.Unseal(sealed, &page, string(others)) {
		return nil, refusal.New(refusal.InvalidDetails,
			"This %s is from another call; pass it with the same arguments as that had.", rest.CursorMember)
	}
	forTool := &toolRequest{linkKey: page.LinkKey}
	ctx = context.WithValue(ctx, toolRequestKey{}, forTool)
	target := Route(b.env.Name) + draft.Path + "?" + page.Query
	r, err := http.NewRequestWithContext(ctx, draft.Method, target, bytes.NewReader(draft.Body))
	if err != nil {
		return nil, refusal.New(refusal.InvalidDetails, "Cannot call %s: its arguments make no request.", call.Tool)
	}
	r.Header = draft.Header
	reply := &toolReply{header: http.Header{}, rewrite: draft.Rewriter()}
	if err := b.serveToolRequest(reply, r, call.Token.Reveal()); err != nil {
		return nil, err
	}
	next, signed := draft.NextPage(b.url(), reply.header["Link"], page.LinkKey)
	if signed != "" {
		next = map[string]any{rest.CursorMember: call.Seal(cursor{signed, page.LinkKey}, string(others))}
	}
	reply.finish(forTool.mask)
	result := reply.result(b.url(), next)
	result.IsError = result.IsError || draft.Failed(reply.body)
	return result, nil
}

func (b *Backend) serveToolRequest(w *toolReply, r *http.Request, token string) (err error) {
	// Relay aborts a reply that it could not finish.
	defer func() {
		p := recover()
		aborted, _ := p.(error)
		switch {
		case p != nil && !errors.Is(aborted, http.ErrAbortHandler):
			panic(p)
		case p != nil && !w.full:
			err = refusal.New(protocol.UpstreamFailed, "The upstream's reply was cut short; the request may have taken effect.")
		}
	}()
	return b.serve(w, r, "bearer", token)
}
