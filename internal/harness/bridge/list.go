package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
)

// retryEvery is how often a list is tried again after the client could not be given one.
const retryEvery = 2 * time.Second

// listState is the outcome of a list. The zero listState is that of a client which has asked for none.
type listState struct {
	digest [sha256.Size]byte
	// failure is the text of its error, and transient says that the error may go away by itself.
	failure   string
	transient bool
}

func listStateOf(list *result, err error) listState {
	if err == nil {
		return listState{digest: sha256.Sum256(list.members["tools"])}
	}
	reason := client.Reason(err)
	transient := reason == "" || reason == "unavailable" || reason == "overloaded" || reason == "rate_limited"
	return listState{failure: explain(err), transient: transient}
}

// list returns all of the issuer's pages as one, since a cursor would not outlast its session.
func (send SendFunc) list(ctx context.Context) (*result, error) {
	tools := []json.RawMessage{}
	for cursor := ""; ; {
		page, err := send.send(ctx, methodList, &sdk.ListToolsParams{Meta: statelessMeta(nil), Cursor: cursor}, func(Notice) {})
		if err != nil {
			return nil, err
		}
		var more []json.RawMessage
		cursor = ""
		page.get("tools", &more)
		page.get("nextCursor", &cursor)
		tools = append(tools, more...)
		if cursor == "" {
			page.set("tools", tools)
			return page, nil
		}
	}
}

// ToolNames returns the names of the tools that the issuer lists.
func ToolNames(ctx context.Context, send SendFunc) (names []string, err error) {
	list, err := send.list(ctx)
	if err != nil {
		return nil, err
	}
	var tools []struct{ Name string }
	list.get("tools", &tools)
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names, nil
}

func (b *bridge) listTools(ctx context.Context, r *sdk.ListToolsRequest) (sdk.Result, error) {
	if r.Params != nil && r.Params.Cursor != "" {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "This server's list is one page; ask without a cursor."}
	}
	list, err := SendFunc(b.Source.SendMCP).list(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	now := listStateOf(list, err)
	changed := b.remember(now)
	if err != nil {
		if changed {
			b.Log("cannot list the tools: %s", now.failure)
		}
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "issuer: " + now.failure}
	}
	if changed && string(list.members["tools"]) == "[]" {
		b.Log("there is no tool to offer: no action of a gateway or a database is both in the scope and allowed by the policy")
	}
	return list.forVersion(r.ProtocolVersion()), nil
}

// remember records what the client is told of the list, and reports whether that differs from the last time.
func (b *bridge) remember(now listState) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.known
	b.known = now
	return now != before
}

func (b *bridge) knownList() listState {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.known
}

// recheckList has followList compare the lists soon.
func (b *bridge) recheckList() {
	select {
	case b.rechecks <- struct{}{}:
	default:
	}
}

// followList tells the client when the issuer's list is no longer the one that it has.
func (b *bridge) followList(ctx context.Context) {
	for tick := time.Tick(retryEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			if !b.knownList().transient {
				continue
			}
		case <-b.rechecks:
			if b.knownList() == (listState{}) {
				continue
			}
		}
		list, err := SendFunc(b.Source.SendMCP).list(ctx)
		now := listStateOf(list, err)
		if err != nil && !now.transient && !b.knownList().transient {
			continue
		}
		changed := b.remember(now)
		if changed && err == nil {
			// The SDK notifies a client only of a change to the SDK's own tools. This one is never listed.
			b.server.AddTool(&sdk.Tool{Name: "changed", InputSchema: map[string]any{"type": "object"}}, nil)
		}
	}
}
