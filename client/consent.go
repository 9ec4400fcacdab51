package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	questionWait = 30 * time.Second
	// questionPause is the least time between two polls that find nothing new.
	questionPause = time.Second
)

// Question is a call that waits for the principal's consent, because its entry of the scope or the intent has Ask.
// The agent chose Args, Input, CallID, Command and ToolCallID, and they may hold control characters: escape them for display.
type Question struct {
	ID string
	// Agent made the call. It may be a sub-agent.
	Agent  string
	CallID string
	Action string
	Args   Args
	// Description is the action's, and Backend the name of its backend.
	Description, Backend string
	// Grant is what the credential could really do, as JSON, and TTL for how long.
	Grant json.RawMessage
	TTL   time.Duration
	// Command and ToolCallID are the agent's word. Nothing holds it to them.
	Command, ToolCallID string
	// Tool names the MCP tool, if the issuer itself makes the call and the agent gets no credential. Input is then the
	// text of a JSON object with what the agent wrote for it, such as SQL. A yes covers only that input: show all of it.
	Tool, Input string
	// ExpiresAt is the deadline for an answer.
	ExpiresAt time.Time
}

// String writes the call for a person: `thread.read thread="42"`, or `orders.read with {"sql":"SELECT 1"}`.
func (q Question) String() string {
	call := binding.Call{Type: q.Action, Args: q.Args}.String()
	if q.Input == "" || q.Input == "{}" {
		return call
	}
	return call + " with " + q.Input
}

// Answer is what the principal says to a [Question].
type Answer int

// The answers.
const (
	// No refuses this call.
	No Answer = iota
	// Once gives this call one lease.
	Once
	// ForTurn allows this action with these arguments and this input until the turn ends, and for 15 minutes at most.
	ForTurn
)

// Questions returns the calls that wait for the principal's consent, oldest first, those of sub-agents too. If there
// are none, it waits for one, up to wait or a minute. It never lists a request for a policy's @approval.
func (s *Session) Questions(ctx context.Context, wait time.Duration) ([]Question, error) {
	var listed api.Questions
	err := s.client.call(ctx, request{
		method: http.MethodGet, path: sessionPath(s.ID) + "/approvals", query: url.Values{"wait": {max(wait, 0).String()}},
		token: s.Token, repeatable: true,
	}, &listed)
	var questions []Question
	for _, q := range listed.Questions {
		questions = append(questions, Question{
			ID: q.ID, Agent: q.Agent, CallID: q.CallID, Action: q.Action, Args: q.Args, Description: q.Description, Backend: q.Backend,
			Grant: q.Grant, TTL: time.Duration(q.TTL), Command: q.AgentSays.Command, ToolCallID: q.AgentSays.ToolCallID, ExpiresAt: q.ExpiresAt,
			Tool: q.Tool, Input: q.Input,
		})
	}
	return questions, err
}

// Answer answers a question. The first answer stands, and may be repeated. The reason already_decided means that the
// question has another answer, was withdrawn or has expired, or that its turn has ended.
//
// [ForTurn] also settles the other questions about the same action and arguments, so list them again afterwards.
func (s *Session) Answer(ctx context.Context, id string, a Answer) error {
	body, known := map[Answer]api.Answer{
		No: {Decision: "deny"}, Once: {Decision: "approve", For: "call"}, ForTurn: {Decision: "approve", For: "turn"},
	}[a]
	if !known {
		return fmt.Errorf("%d is not an answer; use No, Once or ForTurn", a)
	}
	return s.client.call(ctx, request{method: http.MethodPost, path: s.questionPath(id), token: s.Token, body: body, repeatable: true}, &api.Question{})
}

// Withdraw cancels a question that still waits, or ends a yes so that it covers no further call. Leases that were
// made on it run on. It goes ahead even if ctx is cancelled, and may be repeated.
func (s *Session) Withdraw(ctx context.Context, id string) error {
	return s.client.end(ctx, request{method: http.MethodDelete, path: s.questionPath(id), token: s.Token}, &api.Question{})
}

func (s *Session) questionPath(id string) string {
	return sessionPath(s.ID) + "/approvals/" + url.PathEscape(id)
}

// answerWith puts each question to onAsk, one at a time, until ctx is cancelled or the session is over.
func (s *Session) answerWith(ctx context.Context, onAsk func(context.Context, Question) Answer) {
	// An answer that did not reach the issuer is sent again, and the person is not asked twice.
	var lastID string
	var answer Answer
	var stillWaiting bool
	for ctx.Err() == nil {
		next := time.Now().Add(questionPause)
		questions, err := s.Questions(ctx, questionWait)
		if reason := Reason(err); reason == "session_ended" || reason == "invalid_token" {
			return
		}
		if len(questions) > 0 {
			if q := questions[0]; q.ID != lastID {
				lastID = q.ID
				answer, stillWaiting = s.ask(ctx, q, onAsk)
			}
			if stillWaiting && s.Answer(ctx, lastID, answer) == nil {
				continue
			}
		}
		_ = sleep.For(ctx, time.Until(next)) // The loop's condition sees a cancellation.
	}
}

// ask calls onAsk with a context that is cancelled once the question no longer waits.
func (s *Session) ask(ctx context.Context, q Question, onAsk func(context.Context, Question) Answer) (_ Answer, stillWaiting bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for sleep.For(ctx, questionPause) == nil {
			waiting, err := s.Questions(ctx, 0)
			gone := err == nil && !slices.ContainsFunc(waiting, func(other Question) bool { return other.ID == q.ID })
			if gone || Reason(err) == "session_ended" {
				return
			}
		}
	}()
	answer := onAsk(ctx, q)
	if answer != Once && answer != ForTurn {
		answer = No
	}
	return answer, ctx.Err() == nil
}
