package rest

import (
	"errors"
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// Serve implements protocol.Scope.
func (s *Scope) Serve(call *protocol.Call) error {
	var out request
	var use protocol.Use
	err := call.ReadBody(func(body []byte) (err error) {
		r := call.Request
		out, use.Counts, err = s.match(request{r.Method, call.Path, r.URL.RawQuery, r.Header, body})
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
	if err := call.Record(use); err != nil {
		return err
	}
	reply, err := call.Send(protocol.Request{Method: out.method, Path: out.path, Query: out.query, Header: out.header, Body: out.body})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	call.Relay(reply, func(to, _ http.Header) {
		// Point links at the gateway, because an SDK that follows one sends its gateway token along.
		for _, name := range []string{"Link", "Location"} {
			for i, value := range to[name] {
				to[name][i] = strings.ReplaceAll(value, call.Upstream+"/", call.URL+"/")
			}
		}
	})
	return nil
}

// IsZero reports whether the scope allows nothing, as in the grant of another protocol.
func (s *Scope) IsZero() bool { return len(s.Paths) == 0 }
