// Package signing lets an unchanged tool use a gateway that has dpop set. The tool is given the address of a proxy on
// loopback and a secret for it. The proxy, which runs where the key is, puts the lease's token and a new proof in the
// secret's place. So the tool never has the key, the token or a proof, and its secret is of no use on another machine.
package signing

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/secret"
)

// Host is where a Proxy listens.
const Host = "127.0.0.1"

const (
	// secretPrefix gives a secret the form of a gateway's token, so that whatever masks those masks it too.
	secretPrefix = "gw_LOCAL" //nolint:gosec // It is only the start of one.
	// maxConnections keeps other processes from using up the descriptors of this one, which has leases to end.
	maxConnections = 512
	headerTimeout  = 10 * time.Second
	idleTimeout    = 30 * time.Second
	// clockSkew is the most that our clock can differ from the issuer's while that accepts our proofs.
	clockSkew = time.Minute
)

// silent is the log of net/http, since the screen is the tool's.
var silent = log.New(io.Discard, "", 0)

// IsSecret reports whether a token is one that a Proxy has handed out.
func IsSecret(token secret.Value) bool { return strings.HasPrefix(token.Reveal(), secretPrefix) }

// Proxy signs for any number of leases, each of which has a secret of its own. The zero value is ready, and starts to
// listen at the first lease that needs it. It is safe for concurrent use.
type Proxy struct {
	mu     sync.Mutex
	server *http.Server
	// routes is keyed by the secret's hash, so that the time of a lookup says nothing of a secret.
	routes map[[sha256.Size]byte]route
}

type route struct {
	// handed is the lease as its tool has it.
	handed  *client.Lease
	forward http.Handler
}

// ForTool returns a lease as a tool should get it. If its gateway has dpop set, that is a copy with the proxy's address
// and secret, which works until Withdraw or Close. Any other lease comes back as it is.
func (p *Proxy) ForTool(lease *client.Lease) (*client.Lease, error) {
	if lease.Connection["scheme"] != "DPoP" {
		return lease, nil
	}
	signer, err := lease.HTTPClient()
	if err != nil {
		return nil, err
	}
	gateway, err := url.Parse(lease.Connection["url"])
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.listen(); err != nil {
		return nil, fmt.Errorf("cannot start the proxy that signs for a gateway with dpop: %w", err)
	}
	// Nobody withdraws a lease that commands share.
	maps.DeleteFunc(p.routes, func(_ [sha256.Size]byte, r route) bool { return time.Since(r.handed.ExpiresAt) > clockSkew })
	for _, r := range p.routes {
		if r.handed.ID == lease.ID {
			return r.handed, nil
		}
	}

	// With the gateway's own path, a relative link means the same here as there.
	local := *gateway
	local.Scheme, local.Host = "http", p.server.Addr
	handed := *lease
	handed.Token, handed.Delivery = secret.New(secretPrefix+rand.Text()), nil
	handed.Credential, handed.Connection = map[string]secret.Value{"token": handed.Token}, maps.Clone(lease.Connection)
	handed.Connection["url"] = local.String()
	delete(handed.Connection, "scheme")
	p.routes[sha256.Sum256([]byte(handed.Token.Reveal()))] = route{&handed, forwarder(&local, gateway, signer.Transport)}
	return &handed, nil
}

// Withdraw makes a lease's secret useless.
func (p *Proxy) Withdraw(lease *client.Lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.routes, func(_ [sha256.Size]byte, r route) bool { return r.handed.ID == lease.ID })
}

// Close stops listening, and cuts the requests in flight.
func (p *Proxy) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server != nil {
		_ = p.server.Close() // It can only fail to close the listener, to which nothing was written.
	}
	p.server, p.routes = nil, nil
}

// listen starts the server unless it runs. The caller holds mu.
func (p *Proxy) listen() error {
	if p.server != nil {
		return nil
	}
	listener, err := net.Listen("tcp", Host+":0")
	if err != nil {
		return err
	}
	p.routes = map[[sha256.Size]byte]route{}
	p.server = &http.Server{
		Addr: listener.Addr().String(), Handler: http.HandlerFunc(p.serve),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: silent,
	}
	go p.server.Serve(netutil.LimitListener(listener, maxConnections)) //nolint:errcheck // It ends at Close.
	return nil
}

// takeSecret removes a proxy's secret from a request, and returns it. A tool puts it wherever its API takes a key: in
// Basic auth, in any header after any scheme, or in the query.
func takeSecret(r *http.Request) (found string) {
	isSecret := func(text string) bool {
		if !strings.HasPrefix(text, secretPrefix) {
			return false
		}
		found = cmp.Or(found, text)
		return true
	}
	if user, password, _ := r.BasicAuth(); isSecret(user) || isSecret(password) {
		r.Header.Del("Authorization")
	}
	maps.DeleteFunc(r.Header, func(_ string, values []string) bool {
		return slices.ContainsFunc(strings.Fields(strings.Join(values, " ")), isSecret)
	})
	r.URL.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
		_, value, _ := strings.Cut(pair, "=")
		return isSecret(value)
	}), "&")
	return found
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	r = r.Clone(r.Context())
	given := takeSecret(r)
	p.mu.Lock()
	found, ok := p.routes[sha256.Sum256([]byte(given))]
	p.mu.Unlock()
	if !ok {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.Header().Set("Connection", "close")
		http.Error(w, "issuer: send the ISSUER_ACCESS_TOKEN of a command that still runs, as Authorization: Bearer TOKEN",
			http.StatusUnauthorized)
		return
	}
	found.forward.ServeHTTP(w, r)
}

// forwarder passes requests for local on to gateway, and has the links in the replies' headers lead back to local.
// It follows no redirect, and signer sends nothing outside gateway.
func forwarder(local, gateway *url.URL, signer http.RoundTripper) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.User, r.Out.Host = gateway.Scheme, gateway.Host, nil, ""
			r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops what it cannot parse, which the gateway must refuse.
		},
		ModifyResponse: func(reply *http.Response) error {
			for _, values := range reply.Header {
				for i, value := range values {
					values[i] = strings.ReplaceAll(value, gateway.String()+"/", local.String()+"/")
				}
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "issuer: "+printable.Line(err.Error()), http.StatusBadGateway)
		},
		Transport: signer, FlushInterval: -1, ErrorLog: silent,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path+"/", local.Path+"/") {
			http.Error(w, "issuer: this token is only for addresses below "+local.String(), http.StatusNotFound)
			return
		}
		w.Header()["Content-Type"] = nil // Or net/http would guess one.
		proxy.ServeHTTP(w, r)
	})
}
