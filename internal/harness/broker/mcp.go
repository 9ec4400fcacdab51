package broker

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
)

var errResponseOver = &client.Error{Reason: "turn_ended", Message: "The turn ended, and the person's yes with it, " +
	"so the call was stopped. What it had done by then may have taken effect."}

// mcpCall is what the broker reads of an MCP call. It is decoded as strictly as the issuer does, with exact names
// and no duplicates, so that both see the same tool.
type mcpCall struct {
	Name string `json:"name"`
	// RequestState is set in the retry that answers a tool's own question.
	RequestState string `json:"requestState"`
}

// SendMCP makes a list or a call in the live turn, and puts any question about it to the person. The issuer uses the
// call's credential itself, so no result has one.
func (b *Broker) SendMCP(ctx context.Context, req bridge.Request, notify func(bridge.Notice)) (result json.RawMessage, err error) {
	var call mcpCall
	if req.Method == bridge.MethodCall && jsonv2.Unmarshal(req.Params, &call, jsontext.AllowInvalidUTF8(true)) != nil {
		return nil, &client.Error{Reason: "invalid_request", Message: "The call must be a JSON object that names no member twice."}
	}
	asks := slices.IndexFunc(b.Scope, func(limit binding.Limit) bool { return limit.Ask && isToolOf(limit.Type, call.Name) })
	err = b.inTurn(func(t *turn) (err error) {
		if asks < 0 {
			result, err = b.MCP.Send(ctx, t.Token, req, notify)
		} else {
			result, err = b.sendAsking(ctx, t, b.Scope[asks].Type, call, req, notify)
		}
		return err
	})
	if req.Method == bridge.MethodCall {
		b.showLinkOfResult(result)
	}
	return result, err
}

// isToolOf reports whether a tool's name may be an action's. Actions whose names would collide get a suffix.
func isToolOf(action, tool string) bool {
	rest, ok := strings.CutPrefix(tool, strings.ReplaceAll(action, ".", "_"))
	return ok && (rest == "" || len(strings.TrimRight(rest, "_")) == len("-12345678") && rest[0] == '-')
}

// sendAsking makes a call that may rest on a yes, and so must not outlast the agent's response.
func (b *Broker) sendAsking(
	ctx context.Context, t *turn, action string, call mcpCall, req bridge.Request, notify func(bridge.Notice),
) (json.RawMessage, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	b.mu.Lock()
	t.mcpCalls[&cancel] = true
	since := t.responses
	b.mu.Unlock()

	var asking sync.WaitGroup
	var asked []string
	result, err := b.MCP.Send(ctx, t.Token, req, func(n bridge.Notice) {
		if id := n.Waiting.ApprovalID; n.Waiting.Consent && !slices.Contains(asked, id) {
			asked = append(asked, id)
			asking.Go(func() {
				question, err := b.questionOf(ctx, t, action, id)
				if question != nil {
					err = b.ask(ctx, t, question, "", func() {})
				}
				if err != nil {
					cancel(err)
				}
			})
		}
		notify(n)
	})
	cancel(nil)
	asking.Wait()

	var interim mcpCall
	_ = jsonv2.Unmarshal(result, &interim, jsontext.AllowInvalidUTF8(true)) // A call that failed has no result.
	b.mu.Lock()
	delete(t.mcpCalls, &cancel)
	if err == nil {
		t.notePause(call.RequestState, interim.RequestState, result)
	}
	responseEnded := t.responses != since
	if responseEnded && interim.RequestState != "" && b.turn == t {
		_ = b.endTurn(b.serving) // The response ended just as the call paused. The broker forgets the turn in any case.
	}
	b.mu.Unlock()
	if err != nil || responseEnded {
		// Leave no question open, and no yes that another call could use.
		for _, id := range asked {
			_ = t.session.Withdraw(b.serving, id) // It lapses with the turn.
		}
	}
	return result, err
}

// notePause keeps track of the calls that wait at the issuer for the answer to a tool's own question.
// before is the state that a request resumed, and after the one in its result. Either may be empty. The caller holds mu.
func (t *turn) notePause(before, after string, result json.RawMessage) {
	// Only a result with a lease shows that the retry reached its call, and that this is over.
	var final struct {
		Meta struct {
			Lease jsontext.Value `json:"jit-issuer/lease"`
		} `json:"_meta"`
	}
	if before != "" && (after != "" || jsonv2.Unmarshal(result, &final) == nil && final.Meta.Lease != nil) {
		delete(t.pausedCalls, before)
	}
	if after != "" {
		t.pausedCalls[after] = true
	}
}

// serveMCP answers opMCP.
func (b *Broker) serveMCP(c *caller) {
	result, err := b.SendMCP(c.gone, c.mcp, func(n bridge.Notice) { c.send(reply{Notice: &n}) })
	r := replyOf(err)
	r.Result = jsontext.Value(result)
	c.send(r)
}
