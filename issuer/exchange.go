package issuer

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"
	"unicode"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	actionTokenLife = time.Minute
	maxCallIDBytes  = 128
)

// Ask is the call that the holder of a turn token wants a credential for. With an action token, Call, CallID and TTL
// come from the token instead.
type Ask struct {
	Call   binding.Call
	CallID string
	// TTL is zero for the action's default.
	TTL time.Duration
	// Command and ToolCallID are the agent's word, for the audit log and for whoever is asked. They decide nothing.
	Command, ToolCallID string
	// Wait is how long to wait for an approval or a consent before answering that it is pending.
	Wait time.Duration
	// WaitFor, if set, is the id that the caller knows the call to wait for. It is told of any other at once.
	WaitFor string
	// BeforeWait, if set, is called when that wait begins, so that the caller can give up what others need.
	BeforeWait func()

	// BeginToolCall sets these. recordedInput is cut, and without its obvious secrets.
	recordedInput string
	inputIsCut    bool
	tool          store.ToolCall
	toolAction    *backends.Action
	contained     bool
}

// Exchange returns the credential for one call, to the holder of a turn or action token.
//
// One transaction, under the lock of the session's family, decides the call and stores its lease. A local backend only
// signs a token, so its lease is active in that same transaction. Any other backend is slow and can fail, so its lease
// is stored as pending, and mint then calls the backend with no lock held and activates the lease in a second
// transaction. Either way, the credential is returned only once its active lease and its audit record are durable.
//
// A refusal commits too, with its audit record and the proof used up; only other errors roll back. If a person must
// approve, the transaction files that request and refuses as pending. If ask.Wait is set, Exchange then waits up to
// that long for the answer, and runs the transaction once more with the call parsed afresh.
func (i *Issuer) Exchange(ctx context.Context, caller Caller, ask Ask) (*Issued, error) {
	// Work that needs no lock comes first, so that the family's other requests do not wait for it.
	req := i.parseRequest(caller, ask)
	req.early = i.mintEarly(ctx, req) // Only a local backend's token, which is dropped unseen if the call is refused.

	// A transaction that succeeds sets exactly one of these.
	var issued *Issued
	var pending *pendingMint
	err := i.updateWithApprovalWait(ctx, req, func(c *change, req *callRequest) error {
		// 1. Check the caller's token and proof, that the turn is live, and that the request is well formed.
		lineage, existing, err := c.checkRequest(req, binding.TurnToken, binding.ActionToken)
		if err != nil {
			return err
		}
		// 2. A call gets one lease. If it has had that, it gets the same credential again, or a refusal.
		if existing != nil {
			issued, err = c.repeatLease(existing, req)
			return err
		}
		// 3. Check the scopes, the intents and their budgets, the policy and the labels; where they say so, ask a person.
		terms, err := c.decide(lineage, req)
		if err != nil {
			return err
		}
		// 4. Make the lease, and charge it to the agent's quota and the sessions' budgets.
		lease, err := c.newLease(lineage[0], req, terms)
		if err != nil {
			return err
		}
		// 5. Store it: as active if its backend is local, and otherwise as pending.
		if c.backends[lease.Backend].local || req.ask.contained {
			issued, err = c.mintLocally(ctx, lineage.root(), lease, req)
			return err
		}
		pending = c.storePending(lineage.root(), lease, req)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// 6. If the lease is pending, have the backend mint the credential, and activate the lease. If that fails, the
	// budgets are refunded, whatever was minted is revoked, and the call may be made again.
	if pending != nil {
		return i.mint(ctx, pending)
	}
	return issued, nil
}

// Authorize decides a call as Exchange would, but returns an action token in place of the credential. The token is
// bound to the key holder, by default the caller's. It reserves nothing: every check runs again when it is exchanged.
func (i *Issuer) Authorize(ctx context.Context, caller Caller, ask Ask, holder string) (token binding.Token, err error) {
	holder = cmp.Or(holder, caller.Proof.Key)
	err = i.updateWithApprovalWait(ctx, i.parseRequest(caller, ask), func(c *change, req *callRequest) error {
		lineage, existing, err := c.checkRequest(req, binding.TurnToken)
		if err != nil {
			return err
		}
		if existing != nil {
			// An agent framework that runs a step again asks for its token again, even if the budget is now spent.
			err = c.checkRepeat(existing, req, holder)
		} else {
			_, err = c.decide(lineage, req)
		}
		if err != nil {
			return err
		}
		token = tokenOf(lineage[0], binding.ActionToken, holder)
		token.Call, token.CallID, token.TTL = req.call, req.key.CallID, req.ask.TTL
		token.ExpiresAt = earlier(token.ExpiresAt, c.now.Add(actionTokenLife))
		c.record(audit.ActionAllowed, c.summary)
		return nil
	})
	return token, err
}

// callRequest is a caller's Ask, parsed against one version of the rules before any lock is taken.
type callRequest struct {
	caller Caller
	ask    Ask
	rules  *Rules
	key    store.CallKey
	// action is the catalogue's entry, or nil if there is none, and call has the arguments in canonical form.
	action *binding.Action
	call   binding.Call
	// usesClaims is true if an argument comes from a claim. Those are in the stored session, so the arguments and the
	// grant stay unset until fillFromClaims.
	usesClaims bool
	// grant is what the backend would be asked for: the action's grant, with the arguments filled in.
	grant json.RawMessage
	// says is the agent's word, without its obvious secrets.
	says audit.AgentSays
	// invalid is the refusal of a malformed request. It is reported only to an authenticated caller.
	invalid error
	// grantErr is why the arguments do not fit the grant. It is reported only if the policy allows the call.
	grantErr error
	// early is a credential that was minted ahead of the decision, or nil. See mintEarly.
	early *Issued
}

// parseRequest does the checks that need no stored state. It leaves any failure in the result, to be reported later.
func (i *Issuer) parseRequest(caller Caller, ask Ask) *callRequest {
	token := caller.Token
	if token.Kind == binding.ActionToken {
		ask.Call, ask.CallID, ask.TTL = token.Call, token.CallID, token.TTL
	}
	req := &callRequest{
		caller: caller, ask: ask, rules: i.rules.Load(), call: binding.Call{Type: ask.Call.Type},
		key: store.CallKey{Session: token.Session, Turn: token.Turn, CallID: ask.CallID, Action: ask.Call.Type},
	}
	var err, saysErr error
	req.says, saysErr = readSays(ask)
	req.action, err = req.rules.Catalogue.Find(ask.Call.Type)
	req.usesClaims = err == nil && claim.UsedBy(req.action)
	if err == nil && !req.usesClaims {
		req.call.Args, err = req.action.Canonical(ask.Call.Args)
	}
	switch {
	case err != nil:
		req.invalid = malformedCall(err)
	case ask.CallID == "" || checkText("call_id", ask.CallID, maxCallIDBytes) != nil || strings.ContainsFunc(ask.CallID, unicode.IsControl):
		req.invalid = refusal.New(refusal.InvalidRequest, "call_id must name this tool call, in one line of 1 to %d bytes.", maxCallIDBytes)
	case ask.TTL > req.action.MaxTTL || ask.TTL != 0 && ask.TTL < time.Second:
		req.invalid = refusal.New(refusal.InvalidRequest, "ttl for %s must be from 1s to %v.", req.action.Name, req.action.MaxTTL)
	case saysErr != nil:
		req.invalid = saysErr
	case !req.usesClaims:
		req.renderGrant()
	}
	return req
}

// prefetching returns the context for the request's first transaction.
func (req *callRequest) prefetching(ctx context.Context) context.Context {
	if !req.mayBeAllowed() {
		return ctx
	}
	return store.WithPrefetch(ctx, store.Prefetch{Session: req.key.Session, Proof: req.caller.Proof, Call: req.key})
}

// mayBeAllowed is false for a request that is sure to be refused, whatever the store holds.
func (req *callRequest) mayBeAllowed() bool {
	return req.invalid == nil && req.grantErr == nil && req.caller.HoldsToken() && req.caller.Token.Turn != 0
}

func (req *callRequest) renderGrant() {
	req.grant, req.grantErr = req.rules.Grants[req.action.Name].Render(req.call.Args)
}

func malformedCall(cause error) error {
	return refusal.New(refusal.InvalidDetails, "Cannot ask for that: %v.", cause)
}

// fillFromClaims finishes parsing a call of an action that uses the session's claims.
func (c *change) fillFromClaims(s *store.Session, req *callRequest) (err error) {
	req.call.Args, err = claim.Canonical(req.action, req.ask.Call.Args, s.Claims)
	c.summary.Args, c.summary.Claims = req.call.Args, s.Claims
	switch {
	case err == nil:
		req.renderGrant()
	case refusal.Of(err) == nil:
		err = malformedCall(err)
	}
	return err
}

// checkRequest authenticates the caller, whose token must be of one of the kinds, and refuses a malformed request. It
// returns the session's lineage, locked, and the lease that the call already has, or nil.
func (c *change) checkRequest(req *callRequest, kinds ...binding.Kind) (sessionLineage, *store.Lease, error) {
	caller := req.caller
	lineage, authErr := c.authenticateLive(caller, caller.Token.Session, kinds...)
	// The record of a denial names as much of the call as is valid.
	c.summary.AgentSays = c.lasting(req.says)
	c.describeTool(req.ask)
	if req.action != nil {
		c.summary.Action = req.action.Name
	}
	if req.invalid == nil {
		c.summary.CallID, c.summary.Args = req.key.CallID, req.call.Args
	}
	if err := cmp.Or(authErr, req.invalid); err != nil {
		return nil, nil, err
	}
	if req.usesClaims {
		if err := c.fillFromClaims(lineage[0], req); err != nil {
			return nil, nil, err
		}
	}
	if err := req.checkToolAction(); err != nil {
		return nil, nil, err
	}
	existing, err := nilIfNotFound(c.tx.LeaseOfCall(req.key))
	return lineage, existing, cmp.Or(err, c.stopIfFenced(existing, ownReach))
}

// checkRepeat allows a call to be repeated only with the same arguments, by the key that its lease was issued to, and
// while that lease is alive. A caller without a key can never repeat a call.
func (c *change) checkRepeat(l *store.Lease, req *callRequest, key string) error {
	c.summary.Lease = l.ID
	same := l.Args.Equal(req.call.Args) && key != "" && l.Holder == key
	switch {
	case same && l.State == store.Pending:
		return refusal.New(refusal.InProgress, "The credential for this call is being minted; repeat the request shortly.").Retry(time.Second)
	case same && l.Alive(c.now):
		return nil
	}
	return refusal.New(refusal.AlreadyUsed, "This call has had its credential; use a new call_id for a new call.")
}

// repeatLease returns the credential of a call's existing lease, and charges nothing for it.
func (c *change) repeatLease(l *store.Lease, req *callRequest) (*Issued, error) {
	if err := c.checkRepeat(l, req, req.caller.Proof.Key); err != nil {
		return nil, err
	}
	secrets, err := c.unseal(l)
	if err != nil {
		return nil, err
	}
	r := store.LeaseRecord(l)
	r.AgentSays = c.summary.AgentSays
	c.recordOrCount(audit.LeaseRepeated, r)
	return secrets.issued(l), nil
}

// newLease returns a pending lease, not yet stored, that is charged to the agent's quota and the sessions' budgets.
func (c *change) newLease(s *store.Session, req *callRequest, terms leaseTerms) (*store.Lease, error) {
	agent := s.Agents[0]
	err := c.leaseQuota.take(agent, "live leases", c.opts.LeasesPerAgent, c.now, func() (int, error) {
		return c.tx.CountLeases(store.LeaseFilter{Agent: agent, States: []store.State{store.Pending, store.Active}})
	})
	if err != nil {
		return nil, err
	}
	expires := earlier(c.now.Add(terms.ttl), s.ExpiresAt).Truncate(time.Millisecond)
	l := &store.Lease{
		ID: binding.NewID('l', c.now), CallKey: req.key, Backend: req.action.Backend, Principal: s.Principal,
		Agents: s.Agents, Args: req.call.Args, Labels: req.action.Labels, Ref: s.Turn.Ref,
		Holder: req.caller.Proof.Key, Approval: terms.approval, Consent: terms.consent, State: store.Pending, Charges: terms.charges,
		CreatedAt: c.now, ExpiresAt: expires, ValidUntil: expires, StopAt: expires, DueAt: c.now.Add(mintAbandonedAfter),
	}
	if req.ask.tool.Name != "" {
		l.Tool, l.Holder = req.ask.tool.Name, ""
	}
	c.summary.Lease, c.summary.ExpiresAt = l.ID, expires
	// Skip saving LastActive: a session with a live lease cannot go idle.
	c.touched = nil
	return l, c.charge(l, 1)
}
