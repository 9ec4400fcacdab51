package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// answerTimeout is how long a call waits for its client's user, unless its lease ends sooner.
	answerTimeout = 5 * time.Minute
	// answerKey names the one question of an interim result.
	answerKey = "question"
	// relaySilence is how long a retry waits for word from the replica that runs its call.
	relaySilence = 3 * time.Second
)

var (
	errUnanswered = refusal.New(givenUp, "The user did not answer the tool's question in time, so the call was stopped.")
	errNotAsked   = refusal.New(refusal.InvalidRequest, "The client did not put the tool's question to its user.")
	errNoSuchCall = refusal.New(refusal.AlreadyUsed,
		"No call waits for this answer: it was answered before, or it has ended. What it had done by then may have taken effect.")
)

// question is a tool's own, for the client's user. An answer to one approves nothing: the agent may have written it.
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
	if asked.Mode == "form" && !c.asks.Form || asked.Mode == "url" && !c.asks.URL {
		return nil, refusal.New(refusal.InvalidRequest, "The tool must ask the user something, and this client does not offer %s elicitation.", asked.Mode)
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

// scope is what a retry must have in common with its call.
func (c *call) scope() []string {
	token := c.caller.Token
	return []string{"retry", token.Session, strconv.Itoa(token.Turn), c.action.Name, c.args.String(), string(c.input)}
}

// park returns the interim result that asks a newer client, and keeps the call and its lease for the one retry that may
// follow. The state that the client gets is the sealed address of a mailbox, which takes one letter.
func (c *call) park(q question) *sdk.CallToolResult {
	address := rand.Text()
	letters, stop := c.mail.listen(c.caller, address)
	c.calls.Go(func() {
		first, came := c.awaitRetry(letters)
		stop()
		for range len(letters) {
			if late := <-letters; late.retry != nil {
				late.retry.taken <- nil
			}
		}
		if !came {
			return
		}
		q.answer <- json.RawMessage(first.Answer)
		if first.retry != nil {
			first.retry.taken <- c
			return
		}
		c.attendFromAfar(first.ReplyTo)
	})
	return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{answerKey: q.params}, RequestState: c.seal(address, c.scope()...)}
}

// awaitRetry waits for a parked call's retry. If the call ends first, its result is kept for a while longer.
func (c *call) awaitRetry(letters <-chan letter) (letter, bool) {
	var tooLate <-chan time.Time
	for done := c.done; ; {
		select {
		case l := <-letters:
			return l, true
		case <-done:
			done, tooLate = nil, time.After(mailLife)
		case <-tooLate:
			return letter{}, false
		case <-c.life.Done():
			return letter{}, false
		}
	}
}

// resume serves a retry. c is only the retry's copy of the call, by which the real one is found.
func (c *call) resume(v *visit, params *sdk.CallToolParamsRaw) *sdk.CallToolResult {
	req := v.req
	err := c.Issuer.Confirm(req.ctx, req.caller)
	req.refuseAsHTTP(err)
	var address string
	if err == nil && !c.unseal(params.RequestState, &address, c.scope()...) {
		err = refusal.New(refusal.InvalidRequest, "This requestState belongs to another call, turn or session; make the call without it.")
	}
	if err != nil {
		return c.failure(err)
	}
	answer, _ := json.Marshal(params.InputResponses[answerKey]) // It was decoded from JSON.
	v.taken = make(chan *call, 1)
	if !c.mail.handOver(address, letter{Answer: answer, retry: v}) {
		return c.resumeFromAfar(v, address, answer)
	}
	if parked := <-v.taken; parked != nil {
		return parked.attend(v)
	}
	return c.failure(errNoSuchCall)
}
