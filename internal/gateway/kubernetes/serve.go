package kubernetes

import (
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// bearerSubprotocol starts a WebSocket subprotocol that the API server takes for a login.
const bearerSubprotocol = "base64url.bearer.authorization.k8s.io." //nolint:gosec // It is only the prefix.

// replyHeaders are passed on beside those that the core passes.
var replyHeaders = []string{
	"Audit-Id", "Warning", "Sec-Websocket-Accept", "Sec-Websocket-Protocol",
	"X-Stream-Protocol-Version", "X-Accepted-Stream-Protocol-Versions",
}

// Serve implements protocol.Scope. The scope must have been through Cluster.For.
func (s *Scope) Serve(call *protocol.Call) error {
	r, out, err := s.read(call)
	if err != nil {
		return call.Outside(err)
	}
	var edit *objectEdit
	err = call.ReadBody(func(body []byte) (err error) {
		if len(body) > 0 && (out.Method == http.MethodGet || out.Method == http.MethodHead || out.Header.Get("Upgrade") != "") {
			return call.Outside(errors.New("such a request takes no body"))
		}
		out.Body = body
		edit, err = s.editOnly(r, out)
		if err != nil {
			return call.Outside(err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := call.Record(protocol.Use{Counts: !r.discovery}); err != nil {
		return err
	}
	identity, err := s.cluster.prepare(call, hazardOf(r.attributes))
	if err != nil {
		return err
	}
	maps.Copy(out.Header, identity)

	var reply *http.Response
	switch {
	case out.Header.Get("Upgrade") != "":
		reply, err = call.Upgrade(out)
	case edit != nil:
		reply, err = edit.send(call, r, out)
	default:
		reply, err = call.Send(out)
	}
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	adjust := func(to, from http.Header) { adjustReply(call, to, from) }
	switch {
	case reply.StatusCode == http.StatusSwitchingProtocols:
		return call.Tunnel(reply, adjust)
	case reply.StatusCode == http.StatusUnauthorized && r.subresource != "proxy":
		return errAccountRefused()
	}
	call.Relay(reply, adjust)
	return nil
}

// read decides a request by all but its body, and builds the one that goes upstream.
func (s *Scope) read(call *protocol.Call) (r *request, out protocol.Request, err error) {
	in := call.Request
	r, err = parseRequest(in.Method, call.Path, in.URL.RawQuery)
	if err != nil {
		return nil, out, err
	}
	if !r.discovery {
		call.Summary = fmt.Sprintf("%.320s", r.attributes)
		if err := s.decide(r.attributes); err != nil {
			return nil, out, err
		}
		s.hideAccountSecrets(r)
	}
	out = protocol.Request{Method: in.Method, Path: r.path, Query: r.query.Encode()}
	out.Header, err = upstreamHeader(r, in.Header)
	return r, out, err
}

// upstreamHeader returns the few of the agent's headers that go upstream.
func upstreamHeader(r *request, in http.Header) (http.Header, error) {
	for name := range in {
		// Just dropping it would have the agent believe that it acts as someone else. Discovery is the same for all.
		if strings.HasPrefix(name, "Impersonate-") && !r.discovery {
			return nil, errors.New("a lease cannot act as another user; leave out --as")
		}
	}
	out := http.Header{}
	// An event in CBOR can end in the middle of a word, which the redactor would keep back until the next event.
	accepted := slices.DeleteFunc(listIn(in, "Accept"), func(kind string) bool { return strings.Contains(kind, "cbor") })
	if len(accepted) > 0 {
		out.Set("Accept", strings.Join(accepted, ","))
	}
	if tag := in.Get("If-None-Match"); tag != "" {
		out.Set("If-None-Match", tag)
	}
	if text := in.Get("Content-Type"); text != "" {
		kind, parameters, err := mime.ParseMediaType(text)
		if err != nil {
			return nil, errors.New("its Content-Type is malformed")
		}
		out.Set("Content-Type", mime.FormatMediaType(kind, parameters))
	}
	if !httpguts.HeaderValuesContainsToken(in["Connection"], "Upgrade") {
		return out, nil
	}
	if !r.isStream() && r.subresource != "proxy" {
		return nil, errors.New("only exec, attach, port-forward and proxies may switch protocols; use plain HTTP")
	}
	switch strings.ToLower(strings.Join(in["Upgrade"], ",")) {
	case "spdy/3.1":
		out.Set("Upgrade", "SPDY/3.1")
		out["X-Stream-Protocol-Version"] = in["X-Stream-Protocol-Version"]
	case "websocket":
		out.Set("Upgrade", "websocket")
		out.Set("Sec-WebSocket-Key", in.Get("Sec-WebSocket-Key"))
		out.Set("Sec-WebSocket-Version", in.Get("Sec-WebSocket-Version"))
		offered := slices.DeleteFunc(listIn(in, "Sec-WebSocket-Protocol"), func(name string) bool {
			return strings.Contains(strings.ToLower(name), bearerSubprotocol)
		})
		if len(offered) > 0 {
			out.Set("Sec-WebSocket-Protocol", strings.Join(offered, ", "))
		}
	default:
		return nil, errors.New("it may switch only to WebSocket or SPDY/3.1")
	}
	return out, nil
}

// listIn returns the items of a header that is a list.
func listIn(header http.Header, name string) (items []string) {
	for item := range strings.SplitSeq(strings.Join(header.Values(name), ","), ",") {
		if item := strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func adjustReply(call *protocol.Call, to, from http.Header) {
	for _, name := range replyHeaders {
		if values := from[name]; values != nil {
			to[name] = values
		}
	}
	// client-go sends its token wherever a redirect leads, so only those within the cluster are kept. They name no
	// scheme, since a client may speak TLS to an issuer whose URL is http.
	location := strings.TrimPrefix(to.Get("Location"), call.Upstream)
	to.Del("Location")
	if gateway, err := url.Parse(call.URL); err == nil && strings.HasPrefix(location, "/") && !strings.HasPrefix(location, "//") {
		to.Set("Location", gateway.Path+location)
	}
}
