package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// answerTimeout is how long a call waits for its client's user, unless its lease ends sooner.
	answerTimeout = 5 * time.Minute
	// answerKey names the one question of an interim result.
	answerKey = "question"
)

var (
	errUnanswered = refusal.New(reasonCancelled, "The user did not answer the tool's question in time, so the call was stopped.")
	errNotAsked   = refusal.New(refusal.InvalidRequest, "The client did not put the tool's question to its user.")
)

// question is something that a tool asks the client's user. An answer approves nothing: the agent may have written it.
type question struct {
	// ctx ends when the tool no longer waits for the answer.
	ctx    context.Context
	params *sdk.ElicitParams
	answer chan json.RawMessage
}

// elicit implements tool.Call.Elicit.
func (c *call) elicit(ctx context.Context, params *sdk.ElicitParams) (*sdk.ElicitResult, error) {
	asked := *params
	asked.Mode = "form"
	if params.Mode == "url" || params.URL != "" {
		// An older client needs an id, which a newer server does not send.
		asked.Mode, asked.ElicitationID = "url", cmp.Or(params.ElicitationID, rand.Text())
	}
	if asked.Mode == "form" && !c.elicitation.Form || asked.Mode == "url" && !c.elicitation.URL {
		return nil, refusal.New(refusal.InvalidRequest,
			"The tool must ask the user something, and this client does not offer %s elicitation.", asked.Mode)
	}
	defer time.AfterFunc(answerTimeout, func() { c.cancel(errUnanswered) }).Stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	q := question{ctx, &asked, make(chan json.RawMessage, 1)}
	for questions := c.questions; ; {
		select {
		case questions <- q:
			questions = nil
		case text := <-q.answer:
			var answer sdk.ElicitResult
			if json.Unmarshal(text, &answer) != nil || !slices.Contains([]string{"accept", "decline", "cancel"}, answer.Action) {
				return nil, errNotAsked
			}
			return &answer, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// askInStream sends a question to an older client, as a request inside the call's reply. The answer comes in a POST of
// its own. The SDK would do this only for a session in one replica's memory.
func (c *call) askInStream(req *request, q question) {
	address := rand.Text()
	id := c.seal(address, "question", req.client())
	text, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": q.params})
	if err != nil {
		q.answer <- nil
		return
	}
	answers, stop := c.mail.listen(c.caller, address)
	req.stream.send("event: message\ndata: " + string(text) + "\n\n")
	go func() {
		defer stop()
		select {
		case l := <-answers:
			q.answer <- json.RawMessage(l.Answer)
		case <-q.ctx.Done():
		}
	}()
}
