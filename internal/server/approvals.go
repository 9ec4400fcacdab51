package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/issuer"
)

func (s *Server) startApprovals(context.Context) error { return nil }

func approvalRules(cfg *config.Config) issuer.ApprovalRules {
	return issuer.ApprovalRules{Timeout: cfg.Approvals.Timeout, MaxPending: cfg.Approvals.MaxPending, MaxPerHour: cfg.Approvals.MaxPerHour}
}
