package egress

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

const (
	headerTimeout = 30 * time.Second
	idleTimeout   = 90 * time.Second
)

// ListenOnHost serves the proxy on this machine's loopback, for a program that has no network of its own. The URL has a
// password, since other users can connect too.
func (g *Gate) ListenOnHost() (*url.URL, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	user := url.UserPassword("issuer", rand.Text())
	g.serveProxy(listener, basicAuth(user))
	return &url.URL{Scheme: "http", User: user, Host: listener.Addr().String()}, nil
}

// serveProxy serves an HTTP proxy until Close. It requires authorization, unless that is empty.
func (g *Gate) serveProxy(listener net.Listener, authorization string) {
	silent := log.New(io.Discard, "", 0) // The screen is the program's.
	forwarder := &httputil.ReverseProxy{
		// ReverseProxy drops what it cannot parse of a query.
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:     g.newTransport(),
		FlushInterval: -1,
		ErrorLog:      silent,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { writeError(w, err) },
	}
	server := &http.Server{
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: silent,
		BaseContext: func(net.Listener) context.Context { return g.ctx },
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				g.admit(conn)
			case http.StateClosed, http.StateHijacked:
				g.connections.Add(-1)
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The server stops counting a connection that becomes a tunnel or a WebSocket.
			if r.Method == http.MethodConnect || r.Header.Get("Upgrade") != "" {
				g.connections.Add(1)
				defer g.connections.Add(-1)
			}
			given := r.Header.Get("Proxy-Authorization")
			switch {
			case authorization != "" && subtle.ConstantTimeCompare([]byte(given), []byte(authorization)) != 1:
				w.Header().Set("Proxy-Authenticate", `Basic realm="issuer"`)
				http.Error(w, "issuer: send the user and password that http_proxy holds", http.StatusProxyAuthRequired)
			case r.Method == http.MethodConnect:
				g.serveTunnel(w, r)
			case r.URL.Scheme == "http" || r.URL.Scheme == "https":
				forwarder.ServeHTTP(w, r)
			default:
				http.Error(w, "issuer: this is a proxy; send CONNECT, or a whole http URL", http.StatusBadRequest)
			}
		}),
	}
	context.AfterFunc(g.ctx, func() { _ = server.Close() })
	go server.Serve(listener) //nolint:errcheck // It ends at Close.
}

func (g *Gate) serveTunnel(w http.ResponseWriter, r *http.Request) {
	host, port, err := g.check(r.URL.Host)
	var out net.Conn
	if err == nil {
		out, err = g.dial(g.ctx, host, port)
	}
	in, buffered, hijackErr := http.NewResponseController(w).Hijack()
	if hijackErr != nil {
		panic(http.ErrAbortHandler) // HTTP/1 can always be hijacked.
	}
	if err != nil {
		// Most clients show only the status line of a failed CONNECT.
		status, text := describe(err)
		_ = (&http.Response{StatusCode: status, Status: text, ProtoMajor: 1, ProtoMinor: 1, Close: true}).Write(in)
		_ = in.Close()
		return
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	// If either write fails, so does the relay.
	_, _ = io.WriteString(in, "HTTP/1.1 200 OK\r\n\r\n")
	_, _ = out.Write(early)
	g.relay(in, out)
}

func writeError(w http.ResponseWriter, err error) {
	status, text := describe(err)
	http.Error(w, text, status)
}

// describe returns the status and the one line with which the proxy reports err.
func describe(err error) (int, string) {
	if refused, ok := errors.AsType[refusal](err); ok {
		return http.StatusForbidden, "issuer: " + refused.Error()
	}
	return http.StatusBadGateway, "issuer: " + printable.Line(err.Error())
}

// transport sends the requests that come without a tunnel, if their hosts are allowed.
type transport struct {
	gate            *Gate
	direct, proxied *http.Transport
}

func (g *Gate) newTransport() transport {
	direct := &http.Transport{DisableCompression: true, IdleConnTimeout: idleTimeout, MaxIdleConns: 64, MaxIdleConnsPerHost: 16}
	proxied := direct.Clone()
	proxied.Proxy = func(r *http.Request) (*url.URL, error) { return g.upstream(r.URL) }
	direct.DialContext = func(ctx context.Context, _, target string) (net.Conn, error) {
		host, port, err := g.check(target)
		if err != nil {
			return nil, err
		}
		return g.dialDirect(ctx, host, port)
	}
	context.AfterFunc(g.ctx, direct.CloseIdleConnections)
	context.AfterFunc(g.ctx, proxied.CloseIdleConnections)
	return transport{g, direct, proxied}
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	usualPort := map[string]string{"http": "80", "https": "443"}[r.URL.Scheme]
	host, port, err := t.gate.check(net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), usualPort)))
	if err != nil {
		return nil, err
	}
	via, err := t.gate.proxyFor(r.Context(), r.URL.Scheme, host, port)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.URL.Host = join(host, port)
	if via != nil {
		return t.proxied.RoundTrip(r)
	}
	return t.direct.RoundTrip(r)
}
