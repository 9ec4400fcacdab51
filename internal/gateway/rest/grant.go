// Package rest is the gateway's protocol for HTTP APIs. The upstream request is built from the grant and the parts that
// the grant leaves free, and is never a copy of what the agent sent.
package rest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// maxRequests bounds the work of matching, and the size of a lease's handle.
const maxRequests = 64

// Grant is the keys of an action's grant that describe HTTP requests: one request, or a list of them.
type Grant struct {
	Request  `yaml:",inline"`
	Requests []Entry `yaml:"requests" doc:"Several requests, in place of one."`
}

// Entry is one of a grant's several requests.
type Entry struct {
	Request `yaml:",inline"`
	MaxUses *int `yaml:"max_uses" doc:"How many times a lease allows this request; any number by default."`
}

// Given reports whether the config has any of the grant's keys.
func (g *Grant) Given() bool { return g.Requests != nil || g.given() }

// All returns the grant's requests, in order.
func (g *Grant) All() []*Request {
	if g.Requests == nil {
		return []*Request{&g.Request}
	}
	all := make([]*Request, len(g.Requests))
	for i := range g.Requests {
		all[i] = &g.Requests[i].Request
	}
	return all
}

// Compile checks the grant once, and returns the arguments that narrow it. secretHeader is the backend's.
func (g *Grant) Compile(action *binding.Action, secretHeader string) (used []string, err error) {
	switch {
	case g.Requests == nil:
	case g.given():
		return nil, setting.Errorf("requests",
			"takes the place of method, path and the other keys of one request; move those into its entries")
	case len(g.Requests) == 0 || len(g.Requests) > maxRequests:
		return nil, setting.Errorf("requests", "has %d entries; write 1 to %d", len(g.Requests), maxRequests)
	}
	for i, entry := range g.Requests {
		if entry.MaxUses != nil && *entry.MaxUses < 1 {
			return nil, g.atRequest(i, setting.Errorf("max_uses",
				"%d would allow nothing; write 1 or more, or remove it", *entry.MaxUses))
		}
	}
	for i, request := range g.All() {
		if err := request.compile(action, secretHeader); err != nil {
			return nil, g.atRequest(i, err)
		}
		used = append(used, request.used...)
	}
	return used, nil
}

// CheckSecretParameter refuses a grant that names the query parameter which carries the upstream's secret, or frees a
// member or a field of that name: a server that merges those with the query would take the agent's own key.
func (g *Grant) CheckSecretParameter(name string) error {
	resemblesSecret := func(other string) bool { return mayAliasDotted(other, map[string]bool{name: true}) }
	for i, request := range g.All() {
		if slices.ContainsFunc(request.parameters(), resemblesSecret) {
			return g.atRequest(i, setting.Errorf("query",
				"%s carries the backend's secret, so a grant cannot set or free it; remove it", name))
		}
		for _, kind := range []string{"body", "form", "file"} {
			if slices.ContainsFunc(namesBelow(kind, request.Free), resemblesSecret) {
				return g.atRequest(i, setting.Errorf("free",
					"a server could take a free %s.%s for the parameter that carries the backend's secret; remove it", kind, name))
			}
		}
	}
	return nil
}

// atRequest puts the place of a request in front of the key of its fault.
func (g *Grant) atRequest(i int, err error) error {
	if fault, ok := errors.AsType[*setting.Error](err); ok && g.Requests != nil {
		return setting.Errorf(fmt.Sprintf("requests[%d].%s", i, fault.Key), "%s", fault.Message)
	}
	return err
}
