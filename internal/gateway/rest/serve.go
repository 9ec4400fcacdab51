package rest

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// maxRedirects bounds the redirects that the gateway follows for one request.
const maxRedirects = 3

// Serve implements protocol.Scope.
func (s *Scope) Serve(call *protocol.Call) error {
	var in request
	var m matched
	err := call.ReadBody(func(body []byte) (err error) {
		r := call.Request
		in = request{r.Method, call.Path, r.URL.RawQuery, r.Header, body}
		m, err = s.match(in, call.LinkKey)
		if err == nil {
			err = s.checkSecretParameter(m, in, call.SecretParameter)
		}
		switch {
		case errors.Is(err, errNoEventStream):
			return refusal.New(protocol.NoEventStream, "The gateway offers no event stream apart from a call's own.")
		case err != nil:
			return call.Outside(err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	entries, charged := s.entries(), m.entries[0]
	if entries[charged].Tool != "" {
		call.Summary = mcpSummary(call.Summary, m.out)
	}
	use := protocol.Use{Counts: m.countsAsUse, Charged: &charged}
	for _, i := range m.entries {
		use.Quotas = append(use.Quotas, protocol.Quota{Entry: i, MaxUses: entries[i].MaxUses})
	}
	if err := call.Record(use); err != nil {
		return err
	}
	if charged != m.entries[0] {
		if m.out, _, err = entries[charged].allow(in, call.LinkKey); err != nil {
			return err
		}
	}
	if entries[charged].Tool != "" {
		x := s.newMCPExchange(call, m.out)
		return entries[charged].forward(call, x.out, x.edit)
	}
	return entries[charged].forward(call, m.out, func(*http.Response) {})
}

// checkSecretParameter is Grant.CheckSecretParameter for a body that is wholly free, whose members only the request shows.
func (s *Scope) checkSecretParameter(m matched, in request, parameter string) error {
	isFree := func(i int) bool { return s.entries()[i].isFree("body") }
	if parameter == "" || !slices.ContainsFunc(m.entries, isFree) || checkSyntax(in.body) != nil {
		return nil
	}
	reserved := map[string]bool{parameter: true}
	for name := range members(in.body) {
		if mayAlias(name, reserved) {
			return fmt.Errorf("the body must not have the member %+.40q, "+
				"which is named like the parameter of the upstream's secret, or _method", name)
		}
	}
	return nil
}

// forward sends a recorded request, follows it to where it has moved, and relays the answer. A move is part of the
// same use, since the upstream did nothing else with the request. edit may change the answer first.
func (r *rule) forward(call *protocol.Call, out request, edit func(*http.Response)) error {
	l := &links{call: call, rule: r, sent: out, path: out.path}
	for moves := 0; ; moves++ {
		reply, err := call.Send(protocol.Request{Method: out.method, Path: l.path, Query: out.query, Header: out.header, Body: out.body})
		if err != nil {
			return err
		}
		var path string
		moved := false
		if location := reply.Header.Get("Location"); location != "" && moves < maxRedirects {
			path, moved = r.movedTo(out, reply.StatusCode, l.atUpstream(location))
		}
		if !moved || path == l.path {
			edit(reply)
			defer reply.Body.Close()
			call.Relay(reply, l.rewrite)
			return nil
		}
		_ = reply.Body.Close() // Nothing of it is needed.
		l.path = path
		if err := call.Record(protocol.Use{Details: []string{fmt.Sprintf("%s, moved to %.300s", call.Summary, path)}}); err != nil {
			return err
		}
	}
}
