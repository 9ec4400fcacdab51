package issuer

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	concurrentReviews = 8
	// maxFailedReviews is how many tokens may go unanswered before a pass stops asking a provider that seems to be down.
	maxFailedReviews = 8
)

func agentTokenContext(session string) string { return "agent token of " + session }

// tieToAgentToken makes a new session end with its agent's token, if the agent's provider asks for that.
func (c *change) tieToAgentToken(s *store.Session, req *SessionRequest) {
	if end := req.Agent.SessionsEndAt; !end.IsZero() && end.Before(s.ExpiresAt) {
		s.ExpiresAt, s.ExpiresWithToken = end, true
	}
	if req.Agent.ReviewAgain {
		s.AgentToken, _ = c.opts.Sealer.Seal([]byte(req.AgentToken.Reveal()), agentTokenContext(s.ID))
	}
}

// ReviewAgents asks accepts about each token that a live session of a provider's agents has kept, and ends the
// sessions of those that it refuses. An error from accepts ends nothing, so an outage leaves sessions to their expiry.
// It goes on after a failure, and returns the first.
func (i *Issuer) ReviewAgents(ctx context.Context, provider string, accepts func(context.Context, secret.Value) (bool, error)) error {
	sessionsByToken, readErr := i.keptAgentTokens(ctx, provider)
	var reviews errgroup.Group
	reviews.SetLimit(concurrentReviews)
	var failures atomic.Int32
	var ending sync.Mutex // One end at a time leaves the store's connections to other revocations.
	// A map's order is random, so no token is always among those that a short pass leaves out.
	for token, sessions := range sessionsByToken {
		if failures.Load() >= maxFailedReviews {
			break
		}
		reviews.Go(func() error {
			accepted, err := accepts(ctx, secret.New(token))
			if err != nil {
				failures.Add(1)
			}
			if accepted || err != nil {
				return err
			}
			ending.Lock()
			defer ending.Unlock()
			for _, id := range sessions {
				err = cmp.Or(err, i.endForRefusedToken(ctx, id))
			}
			return err
		})
	}
	return cmp.Or(reviews.Wait(), readErr)
}

// keptAgentTokens returns the ids of the provider's live sessions, by their agent's token. With an error it still
// returns those that it could read.
func (i *Issuer) keptAgentTokens(ctx context.Context, provider string) (map[string][]string, error) {
	ids, failure := i.store.Read(ctx).SessionIDs(store.SessionFilter{AgentProvider: provider, Live: true})
	sessionsByToken := map[string][]string{}
	for _, id := range ids {
		s, err := nilIfNotFound(i.store.Read(ctx).Session(id))
		if err != nil {
			return sessionsByToken, err
		}
		if s == nil || s.AgentToken == nil {
			continue
		}
		token, err := i.opts.Sealer.Unseal(s.AgentToken, agentTokenContext(id))
		if err != nil {
			failure = fmt.Errorf("the agent's token of session %s: %w", id, err)
			continue
		}
		sessionsByToken[string(token)] = append(sessionsByToken[string(token)], id)
	}
	return sessionsByToken, failure
}

func (i *Issuer) endForRefusedToken(ctx context.Context, session string) error {
	return i.update(revoking(ctx, ""), func(c *change) error {
		lineage, err := c.lockLineage(session)
		if err != nil {
			return err
		}
		return c.endSession(lineage[0], cause{reason: agentTokenRefused})
	})
}
