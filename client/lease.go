package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	revokePath = "/oauth/revoke"
	// releaseWait is how long the issuer may wait for a revocation before it answers a release. It is enough for a
	// database login or a GitHub token.
	releaseWait = "1s"
	// cancelGrace is how long a cancelled exchange still waits for its reply, so that it can release the lease.
	cancelGrace    = 2 * time.Second
	approvalWait   = "30s"
	inProgressPoll = 100 * time.Millisecond
)

// Call is one tool call.
type Call struct {
	Action string
	Args   Args
	// ID is the model's id for the tool call. A repeat with the same one gets the same
	// lease while it is active. By default it is random.
	ID string
	// TTL replaces the action's default, up to its max_ttl.
	TTL time.Duration
	// Command and ToolCallID say what the credential is for, in the audit log and to a person who is asked. They are
	// shown as the agent's word, and decide nothing. They are cut to 1 KiB and 200 bytes.
	Command, ToolCallID string
}

// String writes the call for a person: `thread.read thread="42"`.
func (c Call) String() string { return binding.Call{Type: c.Action, Args: c.Args}.String() }

// Lease is a credential for one call. It prints without its secrets; keep those out
// of the model's context too.
type Lease struct {
	ID string
	// BackendType is token, vault, aws, github and so on, and says which fields are set.
	BackendType string

	// Credential holds every field that the backend gave, by its name in the HTTP API.
	// Those that the built-in backends use are also below.
	Credential map[string]secret.Value
	// Delivery says how `issuer exec` would hand the credential to a tool. It is nil if the backend does not say. The
	// client does not check the names of its variables: do so before you set any.
	Delivery *backends.Delivery

	// Token is a Bearer token.
	Token secret.Value
	// Username and Password are a database login.
	Username string
	Password secret.Value
	// AccessKeyID, SecretAccessKey and SessionToken are AWS keys.
	AccessKeyID                   string
	SecretAccessKey, SessionToken secret.Value
	// Connection says where to use it, as far as the issuer knows: host, port, database
	// and sslmode; or region and endpoint; or url.
	Connection map[string]string

	// ExpiresAt is when the issuer revokes it, and ValidUntil when it dies without the issuer.
	ExpiresAt, ValidUntil time.Time

	// Consented is true if the lease rests on the principal's yes, for this call or for the turn.
	Consented bool

	client      *Client
	accessToken secret.Value
	// deadline is ExpiresAt by our own clock.
	deadline time.Time
	// caveat holds a string once a release has been answered.
	caveat *atomic.Value
}

// ErrNotReleased matches the error of a [Turn.Do] whose release failed. The tool did
// run, and the lease ends with its turn or its TTL.
var ErrNotReleased = errors.New("the lease was not released")

// Do runs tool with a credential for the call, and releases it when tool returns or
// panics, or ctx is cancelled. The tool's context ends when the lease does. If the
// call needs a person's consent or approval, Do waits for it.
func (t *Turn) Do(ctx context.Context, call Call, tool func(context.Context, *Lease) error) (err error) {
	lease, err := t.Acquire(ctx, call)
	if err != nil {
		return err
	}
	released := make(chan error, 1)
	ctx, cancel := context.WithDeadline(ctx, lease.deadline)
	context.AfterFunc(ctx, func() { released <- lease.Release(ctx) })
	defer func() {
		cancel()
		if failure := <-released; failure != nil && Reason(failure) != "still_revoking" {
			err = errors.Join(err, fmt.Errorf("%w: %s", ErrNotReleased, failure.Error()))
		}
	}()
	return tool(ctx, lease)
}

// Acquire returns a credential for the call, which the caller must release. Prefer [Turn.Do].
func (t *Turn) Acquire(ctx context.Context, call Call) (*Lease, error) {
	form, err := call.form(t.Token)
	if err != nil {
		return nil, err
	}
	return t.client.acquire(ctx, call, form)
}

// ActionToken returns a token that the key with the holder's thumbprint can redeem,
// within a minute, for this call's credential and nothing else.
func (t *Turn) ActionToken(ctx context.Context, call Call, holder string) (secret.Value, error) {
	form, err := call.form(t.Token)
	if err != nil {
		return secret.Value{}, err
	}
	form.Set("requested_token_type", api.TokenTypeAction)
	form.Set("holder_jkt", holder)
	reply, err := t.client.exchange(ctx, call, form)
	return reply.AccessToken.Value, err
}

// Redeem exchanges an action token for its credential, which the caller must release.
func (c *Client) Redeem(ctx context.Context, actionToken secret.Value) (*Lease, error) {
	token, claims := readToken(actionToken)
	call := Call{ID: claims.CallID}
	if len(claims.Details) == 1 {
		call.Action, call.Args = claims.Details[0].Type, claims.Details[0].Args
	}
	return c.acquire(ctx, call, exchangeForm(token))
}

// Release gives the credential up, even if ctx is cancelled. Nil means that the lease has ended, and so the credential
// no longer works unless [Lease.Caveat] says otherwise. An error with the reason still_revoking means that the issuer
// has recorded the release, and keeps trying to revoke the credential.
func (l *Lease) Release(ctx context.Context) error {
	var released api.Released
	err := l.client.end(ctx, request{path: revokePath, form: url.Values{"token": {l.accessToken.Reveal()}, "wait": {releaseWait}}}, &released)
	if err == nil {
		l.caveat.Store(released.Caveat)
	}
	return err
}

// Caveat says why the credential may still work although it has been released. It is empty if the issuer gave no such
// reason, and before a release has succeeded.
func (l *Lease) Caveat() (caveat string) {
	if l.caveat != nil {
		caveat, _ = l.caveat.Load().(string)
	}
	return caveat
}

func exchangeForm(subject secret.Value) url.Values {
	return url.Values{"grant_type": {api.GrantTypeExchange}, "subject_token": {subject.Reveal()}, "subject_token_type": {api.TokenTypeJWT}}
}

func (c Call) form(turnToken secret.Value) (url.Values, error) {
	details, err := json.Marshal([]binding.Call{{Type: c.Action, Args: c.Args}})
	if err != nil {
		return nil, fmt.Errorf("the arguments of %s: %w", c.Action, err)
	}
	form := exchangeForm(turnToken)
	form.Set("authorization_details", string(details))
	form.Set("call_id", cmp.Or(c.ID, rand.Text()))
	if c.TTL != 0 {
		form.Set("ttl", c.TTL.String())
	}
	if c.Command != "" {
		form.Set("command", cut(c.Command, audit.MaxCommandBytes))
	}
	if c.ToolCallID != "" {
		form.Set("tool_call_id", cut(c.ToolCallID, audit.MaxToolCallIDBytes))
	}
	return form, nil
}

// cut returns text as valid UTF-8 of at most limit bytes. It ends in an ellipsis if some is missing.
func cut(text string, limit int) string {
	const ellipsis = "…"
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}

func (c *Client) acquire(ctx context.Context, call Call, form url.Values) (*Lease, error) {
	reply, err := c.exchange(ctx, call, form)
	if err != nil {
		return nil, err
	}
	fields := map[string]secret.Value{}
	for name, field := range reply.Credential {
		fields[name] = field.Value
	}
	lease := &Lease{
		ID: reply.LeaseID, BackendType: reply.BackendType, Connection: reply.Connection,
		Credential: fields, Delivery: (*backends.Delivery)(reply.Delivery),
		Token: fields["token"], Username: fields["username"].Reveal(), Password: fields["password"],
		AccessKeyID: fields["access_key_id"].Reveal(), SecretAccessKey: fields["secret_access_key"], SessionToken: fields["session_token"],
		ExpiresAt: reply.ExpiresAt, ValidUntil: reply.ValidUntil, Consented: reply.ConsentID != "",
		client: c, accessToken: reply.AccessToken.Value, deadline: time.Now().Add(time.Duration(reply.ExpiresIn) * time.Second),
		caveat: new(atomic.Value),
	}
	if ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), lease.Release(ctx))
	}
	return lease, nil
}

// exchange repeats the call while it is being minted, or waits for a person.
func (c *Client) exchange(ctx context.Context, call Call, form url.Values) (reply api.Exchanged, err error) {
	graceCtx, stop := withGracePeriod(ctx, cancelGrace)
	defer stop()
	for attempt := graceCtx; ctx.Err() == nil; {
		// Without a key, the issuer cannot tell a repeat from a replay.
		err = c.call(attempt, request{method: http.MethodPost, path: "/oauth/token", form: form, repeatable: c.key != nil}, &reply)
		refused, _ := errors.AsType[*Error](err)
		switch {
		case refused == nil && err != nil && ctx.Err() != nil:
		case refused == nil || refused.Reason != "in_progress" && refused.Reason != "authorization_pending":
			return reply, err
		case refused.Reason == "authorization_pending" && refused.approvalID != form.Get("approval_id"):
			form.Set("wait", approvalWait)
			form.Set("approval_id", refused.approvalID)
			attempt = ctx // A long poll is not worth waiting out.
			if c.onApproval != nil {
				c.onApproval(call, refused.approvalID)
			}
		default:
			_ = sleep.For(ctx, inProgressPoll) // The loop's condition sees a cancellation.
		}
	}
	return reply, ctx.Err()
}

// withGracePeriod returns a context that is cancelled grace after ctx is, and a function that cancels it at once.
func withGracePeriod(ctx context.Context, grace time.Duration) (context.Context, func()) {
	graceCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = sleep.For(graceCtx, grace) // It ends early once the exchange has.
		cancel()
	})
	return graceCtx, func() {
		stop()
		cancel()
	}
}
