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

// listing is the outcome of a list. The zero listing is that of a client which has asked for none.
type listing struct {
	digest [sha256.Size]byte
	// failure is the text of its error, and passing says that the error may go away by itself.
	failure string
	passing bool
}

func listingOf(list *result, err error) listing {
	if err == nil {
		return listing{digest: sha256.Sum256(list.members["tools"])}
	}
	reason := client.Reason(err)
	return listing{failure: explain(err), passing: reason == "" || reason == "unavailable" || reason == "overloaded" || reason == "rate_limited"}
}

// list returns all of the issuer's pages as one, since a cursor would not outlast its session.
func (send SendFunc) list(ctx context.Context) (*result, error) {
	tools := []json.RawMessage{}
	for cursor := ""; ; {
		page, err := send.send(ctx, methodList, &sdk.ListToolsParams{Meta: newerMeta(nil), Cursor: cursor}, func(Notice) {})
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
	now := listingOf(list, err)
	isNews := b.learn(now)
	if err != nil {
		if isNews {
			b.Log("cannot list the tools: %s", now.failure)
		}
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "issuer: " + now.failure}
	}
	if isNews && string(list.members["tools"]) == "[]" {
		b.Log("there is no tool to offer: no action of a gateway or a database is both in the scope and allowed by the policy")
	}
	return list.inEraOf(r.ProtocolVersion()), nil
}

// learn notes what the client hears of the list, and reports whether that is news.
func (b *bridge) learn(now listing) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.known
	b.known = now
	return now != before
}

func (b *bridge) knownList() listing {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.known
}

func (b *bridge) doubtList() {
	select {
	case b.doubts <- struct{}{}:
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
			if !b.knownList().passing {
				continue
			}
		case <-b.doubts:
			if b.knownList() == (listing{}) {
				continue
			}
		}
		list, err := SendFunc(b.Source.SendMCP).list(ctx)
		if err == nil && b.learn(listingOf(list, nil)) {
			// The SDK tells a client, in the way of its era, only of a change to its own tools. Nobody sees this one.
			b.server.AddTool(&sdk.Tool{Name: "changed", InputSchema: map[string]any{"type": "object"}}, nil)
		} else if failed := listingOf(list, err); err != nil && (failed.passing || b.knownList().passing) {
			b.learn(failed)
		}
	}
}
