package git

import (
	"context"
	"fmt"
	"net/http"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// Checker returns what tries the grant's repository, or its example's, for `issuer check`.
func (s *Server) Checker(g *Grant) protocol.Checker { return checker{s, g} }

type checker struct {
	server *Server
	grant  *Grant
}

func (c checker) Check(ctx context.Context, send protocol.Sender) []backends.Finding {
	s, g := c.server, c.grant
	repos, err := g.repos(g.example)
	if err != nil {
		return []backends.Finding{{Message: "the forge was not tried; give the arguments of git.repo an example"}}
	}
	forge := s.forge(repos[0], func(out protocol.Request) (*http.Response, error) { return send(ctx, out) })
	service := uploadPack
	if len(g.Push) > 0 {
		service = receivePack
	}
	reply, err := forge.advertisement(service, service == uploadPack)
	if err == nil {
		_ = reply.Body.Close() // Its status and type are the answer.
	}
	if err == nil && service == receivePack {
		_, err = forge.refs([]string{"HEAD"})
	}
	if err != nil {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf("%s of %s: %v", service, repos[0], err)}}
	}
	return nil
}
