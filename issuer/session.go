package issuer

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	maxTaskBytes = 1024
	maxRefBytes  = 512
)

// SessionRequest asks for a session.
type SessionRequest struct {
	// Parent is set to open a child session for a sub-agent, and holds a turn token of the parent session. For a root
	// session it is nil, and Principal and Proof are set instead.
	Parent    *Caller
	Principal binding.Identity
	Proof     binding.Proof

	Agent binding.Identity
	// AgentToken is what proved Agent. It is kept, sealed, only if Agent.ReviewAgain is true.
	AgentToken secret.Value

	Task  string
	Scope binding.Limits
	TTL   time.Duration
	Seen  []string
	// Holder is the key to bind the session token to; by default the caller's.
	Holder string
}

// OpenSession returns the token of a new session.
func (i *Issuer) OpenSession(ctx context.Context, req SessionRequest) (token binding.Token, err error) {
	scope, scopeErr := req.Scope.Canonical(i.rules.Load().Catalogue)
	p, family := payer{req.Agent.Name, req.Principal.Name}, ""
	if req.Parent != nil {
		p, family = payerOf(*req.Parent), req.Parent.Token.Session
	}
	err = i.request(ctx, p, family, func(c *change) error {
		c.tx.LockAdmission(false)
		s, parents, err := c.newSession(&req)
		if err != nil {
			return err
		}
		switch {
		case scopeErr != nil:
			return refusal.New(refusal.InvalidDetails, "scope %v.", scopeErr)
		case strings.TrimSpace(req.Task) == "":
			return refusal.New(refusal.InvalidRequest, "task is missing; say in a few words what the session is for.")
		case req.Proof.Key == "" && !req.Agent.AllowBearer:
			return refusal.New(refusal.InvalidProof, "Opening a session needs a DPoP proof, unless the agent's provider has allow_bearer: true.")
		case req.TTL > c.opts.MaxLifetime || req.TTL != 0 && req.TTL < time.Second:
			return refusal.New(refusal.InvalidRequest, "ttl must be from 1s to %v.", c.opts.MaxLifetime)
		}
		s.Task, s.Scope.Limits, s.CreatedAt, s.LastActive = req.Task, scope, c.now, c.now
		s.ExpiresAt = c.now.Add(cmp.Or(req.TTL, c.opts.MaxLifetime))
		lineage := append(sessionLineage{s}, parents...)
		if err := cmp.Or(checkText("task", req.Task, maxTaskBytes), c.checkDeclaredLabels(lineage, req.Seen)); err != nil {
			return err
		}
		if err := c.checkAdmission(s); err != nil {
			return err
		}

		if len(parents) > 0 {
			s.ExpiresAt = earlier(s.ExpiresAt, parents[0].ExpiresAt)
			// The end of the parent's turn looks for child sessions only if this count is stored.
			parents[0].Turn.Children++
			c.save(parents[0])
		}
		c.tieToAgentToken(s, &req)
		s.DueAt = earlier(s.ExpiresAt, c.now.Add(c.opts.IdleTimeout))
		c.sessions[s.ID] = s
		c.markSeen(lineage.root(), req.Seen)
		c.tx.CreateSession(s)
		r := store.SessionRecord(s)
		r.Groups, r.Claims = s.Groups, s.Claims
		r.Task, r.Limits, r.Seen, r.ExpiresAt = s.Task, scope, req.Seen, s.ExpiresAt
		c.record(audit.SessionOpened, r)
		token = tokenOf(s, binding.SessionToken, cmp.Or(req.Holder, req.Proof.Key))
		return nil
	})
	return token, err
}

// newSession authenticates the request, and returns a session with only its id, principal and agents set. For a child
// session it also returns the parent's lineage, locked, and sets req.Proof to the parent's proof.
func (c *change) newSession(req *SessionRequest) (*store.Session, sessionLineage, error) {
	if req.Parent == nil {
		c.summary = audit.Record{Principal: req.Principal.Name, Agent: req.Agent.Name}
		s := &store.Session{
			ID: binding.NewID('s', c.now), Principal: req.Principal.Name, Groups: req.Principal.Groups, Claims: req.Principal.Claims,
			Agents: []string{req.Agent.Name},
		}
		return s, nil, c.useProof(req.Proof)
	}
	req.Proof = req.Parent.Proof
	parents, err := c.authenticateLive(*req.Parent, req.Parent.Token.Session, binding.TurnToken)
	if err != nil {
		return nil, nil, err
	}
	if len(parents) > c.opts.MaxDepth {
		return nil, nil, refusal.New(refusal.TooDeep, "Sub-agents may nest %d deep; do this work in the present session.", c.opts.MaxDepth)
	}
	p := parents[0]
	return &store.Session{
		ID: binding.ChildID(p.ID, p.Turn.N), Principal: p.Principal, Groups: p.Groups, Claims: p.Claims,
		Agents: append([]string{req.Agent.Name}, p.Agents...),
	}, parents, nil
}

// checkAdmission refuses a session whose principal or agents an admin has blocked or is revoking, or whose agent is at
// its quota.
func (c *change) checkAdmission(s *store.Session) error {
	// The fences come first: a block commits with its fence, and outlasts it.
	fences, err := c.tx.Fences()
	if err != nil {
		return err
	}
	blocks, err := c.tx.Blocks(c.now)
	if err != nil {
		return err
	}
	for _, b := range blocks {
		if (b.Principal == "" || b.Principal == s.Principal) && (b.Agent == "" || slices.Contains(s.Agents, b.Agent)) {
			c.summary.Block = b.ID
			return refusal.New(refusal.Blocked, "An admin has blocked %s until %s.",
				cmp.Or(b.Principal, b.Agent, "all new sessions"), b.ExpiresAt.Format(time.RFC3339))
		}
	}
	if f := c.fenceAt(fences, func() []store.Reach { return store.ReachesOfSession(s.ID, s.Principal, s.Agents) }); f != nil {
		return refusal.New(refusal.InProgress, "An admin's revocation is still ending such sessions; repeat the request shortly.").Retry(time.Second)
	}
	agent := s.Agents[0]
	return c.sessionQuota.take(agent, "live sessions", c.opts.SessionsPerAgent, c.now, func() (int, error) {
		return c.tx.CountSessions(store.SessionFilter{Agent: agent, Live: true})
	})
}

// Status is a session as its front end may see it.
type Status struct {
	Session *store.Session
	Seen    []string
	// Leases includes those of its descendants. It is bounded as a receipt's, and Omitted counts the rest.
	Leases  []*store.Lease
	Omitted int
}

// Status describes a session, even one that has ended. It does not restart the idle timeout.
func (i *Issuer) Status(ctx context.Context, caller Caller, session string) (status Status, err error) {
	of := &listing{reach: store.Reach{Target: store.Target{Session: session}}, payer: payerOf(caller), repeat: true}
	err = i.request(ctx, of.payer, caller.Token.Session, func(c *change) error {
		lineage, err := c.authenticate(caller, session, binding.SessionToken)
		if err == nil {
			status = Status{Session: lineage[0], Seen: seenLabels(labelCounts(lineage.root()), nil)}
		}
		return err
	})
	ctx = of.payer.charged(ctx, store.ForGrant, session)
	if err == nil {
		err = i.count(ctx, of)
	}
	if err != nil {
		return status, err
	}
	listed, err := i.list(ctx, of)
	status.Leases, status.Omitted = listed.Leases, listed.Omitted
	return status, err
}

func tokenOf(s *store.Session, kind binding.Kind, holder string) binding.Token {
	token := binding.Token{Kind: kind, Principal: s.Principal, Agents: s.Agents, Session: s.ID, Holder: holder, ExpiresAt: s.ExpiresAt}
	if kind != binding.SessionToken {
		token.Turn = s.Turn.N
	}
	return token
}

// checkText refuses a caller's text that is over limit bytes, is not UTF-8, or has control characters other than tabs
// and line ends.
func checkText(name, text string, limit int) error {
	forbidden := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n", r) }
	switch {
	case len(text) > limit:
		return refusal.New(refusal.InvalidRequest, "%s is %d bytes long; the most is %d.", name, len(text), limit)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, forbidden):
		return refusal.New(refusal.InvalidRequest, "%s must be UTF-8 text without control characters.", name)
	}
	return nil
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
