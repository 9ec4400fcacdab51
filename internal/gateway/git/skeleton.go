package git

import (
	"net/http"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

type Config struct{ URL string }
type Grant struct{ Repo string }
type Scope struct{}
type Server struct{}

func NewServer(Config, string) *Server                                       { return nil }
func (*Server) For(*Scope) protocol.Scope                                    { return nil }
func (*Grant) Compile(*binding.Action) ([]string, error)                     { return nil, nil }
func (*Grant) Render(binding.Args) (*Scope, error)                           { return nil, nil }
func (*Grant) GitHubPermissions() map[string]string                          { return nil }
func IsRequest(*http.Request) bool                                           { return false }
func WriteRefusal(w http.ResponseWriter, status int, reason, message string) {}
func Deliver(backends.Credential) backends.Delivery                          { return backends.Delivery{} }
