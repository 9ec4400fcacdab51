package server

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server/webhook"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

const notifyEvery = 500 * time.Millisecond

// startApprovals announces new requests for approval to the webhook. It runs even if none is configured, since a
// reload may add one.
func (s *Server) startApprovals(context.Context) error {
	if _, err := webhook.New(s.config.Load().Approvals.Webhook); err != nil {
		return err
	}
	s.every(notifyEvery, "look for approvals to announce", func(ctx context.Context) error {
		cfg := s.config.Load()
		if !approvalRules(cfg).Notify {
			return nil
		}
		return s.issuer.Notify(ctx, func(attempt context.Context, a *store.Approval) error {
			// Its files are read each time, so that they can be replaced.
			sender, err := webhook.New(cfg.Approvals.Webhook)
			if err == nil {
				err = sender.Send(attempt, s.api.ApprovalView(a), s.store.Now())
			}
			if err != nil && ctx.Err() == nil {
				s.log.Warn("the approvals webhook failed, and will be tried again",
					"approval", a.ID, "attempt", a.NotifyAttempts, "error", err)
			}
			return err
		})
	})
	return nil
}

func approvalRules(cfg *config.Config) issuer.ApprovalRules {
	a := cfg.Approvals
	return issuer.ApprovalRules{
		Timeout: a.Timeout, MaxPending: a.MaxPending, MaxPerHour: a.MaxPerHour, Notify: a.Webhook != config.Webhook{},
	}
}
