package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/secret"
)

const sessionsPath = "/v1/sessions"

type (
	// Limits is a scope or an intent. Nil allows everything, and an empty list nothing.
	Limits = binding.Limits
	// Args holds an action's arguments by name.
	Args = binding.Args
	// Receipt reports the progress of revocation after an end. Rely on its AllDead: Leases may be cut short, and a
	// lease that has ended with a Caveat may still work.
	Receipt = api.Receipt
	// LeaseStatus is one of the Leases of a Receipt or a Status.
	LeaseStatus = api.Lease
	// Status is a session's State, the labels that it has Seen, and its Leases.
	Status = api.Session
	// Action has the Name, Description and JSON Schema of something that may be asked.
	Action = api.Action
)

// SessionOptions describes a task.
type SessionOptions struct {
	// PrincipalToken and AgentToken are JWTs from the issuer's providers. A child
	// session takes only the latter.
	PrincipalToken, AgentToken secret.Value
	// AgentName takes the place of AgentToken for a person's own agent, if PrincipalToken was issued to the issuer's login.client_id.
	AgentName string
	Task      string
	// Scope is the most that the session may ever ask.
	Scope Limits
	// TTL shortens the session's life.
	TTL time.Duration
	// Seen declares labels, for data that reached the agent without a lease.
	Seen []string
	// Holder is the thumbprint of the key that will use the token; by default this Client's.
	Holder string
	// OnAsk, if set, answers the session's questions, one at a time and on a goroutine of its own, until the session
	// ends. Its context is cancelled if the question stops waiting. See [Session.Questions] to do that yourself.
	OnAsk func(context.Context, Question) Answer
}

// Session is one task of one agent for one principal.
type Session struct {
	ID string
	// Token is for [Client.ResumeSession] in the holder's process.
	Token     secret.Value
	ExpiresAt time.Time

	client *Client
	// turnMu serialises OpenTurn. Each request names the turn's number, which makes it safe to repeat.
	turnMu sync.Mutex
	// nextTurn is zero if it is not known.
	nextTurn int
	// stopAnswering is nil unless there is an OnAsk.
	stopAnswering context.CancelFunc
}

// OpenSession starts a task. Call [Session.Complete] when it is over.
func (c *Client) OpenSession(ctx context.Context, opts SessionOptions) (*Session, error) {
	return c.openSession(ctx, secret.Value{}, opts)
}

func (c *Client) openSession(ctx context.Context, parent secret.Value, opts SessionOptions) (*Session, error) {
	if opts.OnAsk != nil && opts.Holder != "" && opts.Holder != c.Thumbprint() {
		return nil, errors.New("OnAsk needs the session's token, which Holder gives to another key; have that holder call Session.Questions")
	}
	var opened api.SessionOpened
	err := c.call(ctx, request{method: http.MethodPost, path: sessionsPath, token: parent, body: api.OpenSession{
		PrincipalToken: api.Secret{Value: opts.PrincipalToken}, AgentToken: api.Secret{Value: opts.AgentToken},
		AgentName: opts.AgentName, Task: opts.Task, Scope: opts.Scope, TTL: api.Duration(opts.TTL), Seen: opts.Seen, HolderJKT: opts.Holder,
	}}, &opened)
	if err != nil {
		return nil, err
	}
	s := &Session{ID: opened.SessionID, Token: opened.SessionToken.Value, ExpiresAt: opened.ExpiresAt, client: c, nextTurn: 1}
	if opts.OnAsk != nil {
		ctx, s.stopAnswering = context.WithDeadline(context.WithoutCancel(ctx), s.ExpiresAt)
		go s.answerWith(ctx, opts.OnAsk)
	}
	return s, nil
}

// ResumeSession returns the Session of a session token that is bound to this Client's key.
func (c *Client) ResumeSession(token secret.Value) (*Session, error) {
	token, claims := readToken(token)
	if claims.Session == "" || claims.Turn != 0 {
		return nil, errors.New("that is not a session token")
	}
	return &Session{ID: claims.Session, Token: token, ExpiresAt: time.Unix(claims.Expires, 0), client: c}, nil
}

// TurnOptions describes one step of a task, usually one message of the user.
type TurnOptions struct {
	// Intent is the most that this step may ask.
	Intent Limits
	// Ref ties the turn to its prompt in the audit log: a link or an id.
	Ref string
	// Seen declares labels, for data that reached the agent without a lease.
	Seen []string
	// Holder is the thumbprint of the key that will use the token; by default this Client's.
	Holder string
}

// OpenTurn starts the next turn, which ends the one before and all its leases.
func (s *Session) OpenTurn(ctx context.Context, opts TurnOptions) (*Turn, error) {
	s.turnMu.Lock()
	defer s.turnMu.Unlock()
	var opened api.TurnOpened
	open := func(number int) error {
		body := api.OpenTurn{Intent: opts.Intent, Ref: opts.Ref, Seen: opts.Seen, HolderJKT: opts.Holder}
		if number != 0 {
			body.Turn = &number
		}
		path := sessionPath(s.ID) + "/turns"
		req := request{method: http.MethodPost, path: path, token: s.Token, body: body, repeatable: number != 0}
		return s.client.call(ctx, req, &opened)
	}
	err := open(s.nextTurn)
	if Reason(err) == "wrong_turn" { // Another holder of the token has opened turns meanwhile.
		err = open(0)
	}
	if err != nil {
		return nil, err
	}
	s.nextTurn = opened.Turn + 1
	return &Turn{
		SessionID: s.ID, Number: opened.Turn, Token: opened.TurnToken.Value, ConflictingLeases: opened.ConflictingLeases,
		client: s.client, endToken: s.Token,
	}, nil
}

// EndTurn is [Turn.End] for a caller that has only the turn's number. See [Session.Complete].
func (s *Session) EndTurn(ctx context.Context, number int) (receipt Receipt, err error) {
	err = s.client.end(ctx, request{path: fmt.Sprintf("%s/turns/%d/end", sessionPath(s.ID), number), token: s.Token}, &receipt)
	return receipt, err
}

// Complete ends the session, and waits a few seconds for its credentials to be revoked. It goes ahead even if ctx is
// cancelled, and may be repeated. Until the receipt is Settled, the issuer keeps trying.
func (s *Session) Complete(ctx context.Context) (receipt Receipt, err error) {
	if s.stopAnswering != nil {
		s.stopAnswering()
	}
	err = s.client.end(ctx, request{path: sessionPath(s.ID) + "/complete", token: s.Token}, &receipt)
	return receipt, err
}

// Status returns the state, labels and leases, of an ended session too.
func (s *Session) Status(ctx context.Context) (status Status, err error) {
	err = s.client.call(ctx, request{method: http.MethodGet, path: sessionPath(s.ID), token: s.Token, repeatable: true}, &status)
	return status, err
}

// Turn is one step of a session. The agent loop uses it to ask for credentials.
type Turn struct {
	SessionID string
	Number    int
	// Token is for [Client.ResumeTurn] in the holder's process.
	Token secret.Value
	// ConflictingLeases may still work, though the policy would refuse them under the labels in [TurnOptions.Seen].
	// Keep that data from the agent until they are dead. Only [Session.OpenTurn] sets it.
	ConflictingLeases []LeaseStatus

	client *Client
	// endToken is the session's if we have it, since Token may be bound to another holder's key.
	endToken secret.Value
}

// ResumeTurn returns the Turn of a turn token that is bound to this Client's key.
func (c *Client) ResumeTurn(token secret.Value) (*Turn, error) {
	token, claims := readToken(token)
	if claims.Session == "" || claims.Turn == 0 || claims.Details != nil {
		return nil, errors.New("that is not a turn token")
	}
	return &Turn{SessionID: claims.Session, Number: claims.Turn, Token: token, client: c, endToken: token}, nil
}

// End ends the turn, with its leases and child sessions. See [Session.Complete].
func (t *Turn) End(ctx context.Context) (Receipt, error) {
	return (&Session{ID: t.SessionID, Token: t.endToken, client: t.client}).EndTurn(ctx, t.Number)
}

// Actions lists what the scope and the intent leave room for. Policy may still refuse a call.
func (t *Turn) Actions(ctx context.Context) ([]Action, error) {
	var listed api.Actions
	err := t.client.call(ctx, request{method: http.MethodGet, path: "/v1/actions", token: t.Token, repeatable: true}, &listed)
	return listed.Actions, err
}

// OpenChild starts a session for a sub-agent. It stays inside this turn's limits,
// shares their budgets and the labels seen, and ends with this turn.
func (t *Turn) OpenChild(ctx context.Context, opts SessionOptions) (*Session, error) {
	return t.client.openSession(ctx, t.Token, opts)
}

func sessionPath(id string) string { return sessionsPath + "/" + url.PathEscape(id) }
