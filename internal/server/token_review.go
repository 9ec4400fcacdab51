package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/internal/tokenreview"
)

// startTokenReviews keeps asking each cluster about the tokens that live sessions must end with. Every replica does so,
// since ending a session twice does no harm.
func (s *Server) startTokenReviews(context.Context) error {
	for _, p := range s.config.Load().Providers {
		if p.TokenReview == nil || !p.EndWithToken {
			continue
		}
		cluster, err := tokenreview.New(*p.TokenReview, p.Audience)
		if err != nil {
			return err
		}
		s.every(p.TokenReview.Every(), "review the tokens of provider "+p.Name, func(ctx context.Context) error {
			return s.issuer.ReviewAgents(ctx, p.Name, cluster.Accepts)
		})
	}
	return nil
}
