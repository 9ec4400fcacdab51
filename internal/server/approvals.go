package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/issuer"
)

func (s *Server) startApprovals(context.Context) error { return nil }

func approvalRules(*config.Config) issuer.ApprovalRules { return issuer.ApprovalRules{} }
