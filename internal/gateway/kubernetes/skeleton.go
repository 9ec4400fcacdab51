package kubernetes

import (
	"net/http"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

type Config struct{}
type Rule struct{}
type Rules []Rule
type Scope struct{}

func (*Scope) Serve(*protocol.Call) error                                    { return nil }
func (Rules) Compile(*binding.Action, Config) ([]string, error)              { return nil, nil }
func (Rules) Render(binding.Args, Config) (*Scope, error)                    { return nil, nil }
func WriteRefusal(w http.ResponseWriter, status int, reason, message string) {}
func Deliver(backends.Credential) backends.Delivery                          { return backends.Delivery{} }
