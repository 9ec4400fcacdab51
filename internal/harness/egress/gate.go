// Package egress makes a confined program's connections for it, to the hosts that it is allowed and no others. It
// copies bytes, and never looks inside TLS.
//
// A program asks in one of two ways: through an HTTP proxy, or, in a network of its own, by looking a name up and
// connecting to the stand-in address that it gets. Either way the name is checked first, and only then resolved.
package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// maxConnections keeps a program from using up the descriptors of this process, which has leases to end.
	maxConnections = 1024
	maxLogLines    = 20
	dialTimeout    = 30 * time.Second
)

// Gate is one program's way out. It is safe for concurrent use.
type Gate struct {
	upstream func(*url.URL) (*url.URL, error)
	resolver *net.Resolver
	// ctx ends at Close, and with it every listener and connection.
	ctx         context.Context
	cancel      context.CancelFunc
	connections atomic.Int32

	mu    sync.Mutex
	rules []Rule
	log   []string
	// network is nil until Serve. standIns holds the address that each name has in it, and listening what is open.
	network   Network
	standIns  map[string]netip.Addr
	listening map[netip.AddrPort]bool
}

// New returns a gate that allows what rules do. It goes through the proxy that this process's variables name, if any.
func New(rules []Rule) (*Gate, error) {
	upstream, err := upstreamFromEnv()
	if err != nil {
		return nil, err
	}
	g := &Gate{
		upstream: upstream, resolver: net.DefaultResolver, rules: slices.Clone(rules),
		standIns: map[string]netip.Addr{}, listening: map[netip.AddrPort]bool{},
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, nil
}

// AllowBackend adds a rule for a lease's backend. It holds by the time that the call returns.
func (g *Gate) AllowBackend(rule Rule) {
	rule.backend = !rule.wildcard
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.ContainsFunc(g.rules, func(r Rule) bool {
		return r.host == rule.host && r.wildcard == rule.wildcard && r.backend == rule.backend && slices.Equal(r.ports, rule.ports)
	}) {
		g.rules = append(g.rules, rule)
	}
	g.openAddresses(rule)
}

// Close ends all connections. It returns a printable line for each distinct refusal, up to a limit.
func (g *Gate) Close() []string {
	g.cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.log)
}

// refusal is the error for what the rules do not allow. Its text names the flag that would.
type refusal string

func (r refusal) Error() string { return string(r) }

// refuse logs and returns a refusal. The caller holds mu.
func (g *Gate) refuse(format string, args ...any) error {
	line := fmt.Sprintf(format, args...)
	switch {
	case slices.Contains(g.log, line):
	case len(g.log) < maxLogLines:
		g.log = append(g.log, line)
	case len(g.log) == maxLogLines:
		g.log = append(g.log, fmt.Sprintf("refused more than these %d", maxLogLines))
	}
	return refusal(line)
}

// allows reports whether a rule allows a canonical host's port, and whether a backend's does. The caller holds mu.
func (g *Gate) allows(host string, port uint16) (allowed, backend bool) {
	for _, rule := range g.rules {
		if rule.covers(host) && slices.Contains(rule.ports, port) {
			allowed, backend = true, backend || rule.backend
		}
	}
	return allowed, backend
}

// check returns the canonical host and the port of a HOST:PORT that the program wrote, or a refusal.
func (g *Gate) check(target string) (string, uint16, error) {
	host, portText, _ := net.SplitHostPort(target) // On failure both are empty.
	host = canonical(host)
	port, ok := parsePort(portText)
	g.mu.Lock()
	defer g.mu.Unlock()
	if host == "" || !ok {
		return "", 0, g.refuse("refused %+.80q, which is not a host and a port", target)
	}
	if allowed, _ := g.allows(host, port); allowed {
		return host, port, nil
	}
	flag := join(host, port)
	if port == httpPort || port == httpsPort {
		flag = host
	}
	return "", 0, g.refuse("refused %s; to allow it, add --allow-host %s", join(host, port), flag)
}

// checkAddress refuses a local address that an allowed host resolves to, unless that address is allowed itself.
func (g *Gate) checkAddress(host string, port uint16, address netip.Addr) error {
	address = address.Unmap().WithZone("")
	g.mu.Lock()
	defer g.mu.Unlock()
	named, _ := g.allows(address.String(), port)
	_, backend := g.allows(host, port)
	if !isLocal(address) || named || backend && address.IsLoopback() {
		return nil
	}
	return g.refuse("refused %s, which leads to a local address; to allow that, add --allow-host %s",
		join(host, port), join(address.String(), port))
}

// dialDirect connects to an allowed host. It checks the very address that it connects to, so a name gains nothing by
// changing its answer.
func (g *Gate) dialDirect(ctx context.Context, host string, port uint16) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Resolver: g.resolver, Control: func(_, resolved string, _ syscall.RawConn) error {
		address, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return g.checkAddress(host, port, address.Addr())
	}}
	return dialer.DialContext(ctx, "tcp", join(host, port))
}

// admit counts a new connection, and closes it if it is one too many. Either way, the caller must later subtract it.
func (g *Gate) admit(conn net.Conn) bool {
	if g.connections.Add(1) <= maxConnections {
		return true
	}
	_ = conn.Close() // The program sees that.
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.refuse("refused a connection, since %d were open", maxConnections)
	return false
}

// relay copies both ways until both have ended, and closes the connections.
func (g *Gate) relay(a, b net.Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	defer context.AfterFunc(g.ctx, closeBoth)()
	pass := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			closeBoth()
		}
	}
	var other sync.WaitGroup
	other.Go(func() { pass(a, b) })
	pass(b, a)
	other.Wait()
}
