package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

// ProxyAddress is where Serve puts the proxy. The port is one that a program's own servers are unlikely to want.
var ProxyAddress = netip.MustParseAddrPort("127.0.0.1:1023")

const (
	// acceptPause is how long a listener rests when this process is out of descriptors.
	acceptPause = 50 * time.Millisecond
	// firstByteWait is how long a connection that leads nowhere stays open for the program to speak. Node 20's fetch
	// neither succeeds nor fails if it is closed before that.
	firstByteWait = time.Second
)

// Network is a program's own network, in which this process can listen on any address.
type Network interface {
	Listen(netip.AddrPort) (net.Listener, error)
	Close() error
}

// Serve opens the gate into a program's own network until Close: the proxy, a listener for each allowed address, and
// answers to the queries that arrive on dns.
func (g *Gate) Serve(network Network, dns *net.UDPConn) error {
	context.AfterFunc(g.ctx, func() { _ = network.Close() })
	listener, err := network.Listen(ProxyAddress)
	if err != nil {
		return err
	}
	g.serveProxy(listener, "")
	g.mu.Lock()
	defer g.mu.Unlock()
	g.network = network
	for _, rule := range g.rules {
		g.openAddresses(rule)
	}
	go g.serveDNS(dns)
	return nil
}

// openAddresses forwards those of a rule's addresses that the program may use without a new lookup. The caller holds mu.
func (g *Gate) openAddresses(rule Rule) {
	if g.network == nil {
		return
	}
	addresses := map[netip.Addr]string{}
	for name, standIn := range g.standIns {
		if rule.covers(name) {
			addresses[standIn] = name
		}
	}
	for _, text := range append(slices.Clone(localhostAddresses), rule.host) {
		if address, err := netip.ParseAddr(text); err == nil && rule.covers(text) {
			addresses[address] = rule.host
		}
	}
	for address, host := range addresses {
		// One address of localhost is enough, as the system may have no IPv6.
		if err := g.forward(address, host, rule.ports); err != nil && (host != localhost || address.Is4()) {
			_ = g.refuse("%s could be reached only through the proxy: %v", host, err)
		}
	}
}

// standInFor returns the address at which the program reaches a name, having opened the name's ports there. The address
// is not valid if the name is not allowed. The caller holds mu.
func (g *Gate) standInFor(name string) (netip.Addr, error) {
	var ports []uint16
	for _, rule := range g.rules {
		if rule.covers(name) {
			ports = append(ports, rule.ports...)
		}
	}
	if ports == nil {
		return netip.Addr{}, nil
	}
	address, known := g.standIns[name]
	if !known {
		// 198.18.0.0/15 is set aside for benchmarks, so no real host has it.
		n := len(g.standIns) + 1
		address = netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}) //nolint:gosec // The network runs out of listeners first.
	}
	before := len(g.listening)
	err := g.forward(address, name, ports)
	if len(g.listening) > before {
		g.standIns[name] = address
	}
	if err != nil {
		err = g.refuse("%s could be reached only through the proxy: %v", name, err)
	}
	return g.standIns[name], err
}

// forward passes connections to some ports of address on to the same ports of host. The caller holds mu.
func (g *Gate) forward(address netip.Addr, host string, ports []uint16) (failed error) {
	for _, port := range ports {
		local := netip.AddrPortFrom(address, port)
		if g.listening[local] {
			continue
		}
		listener, err := g.network.Listen(local)
		if err != nil {
			failed = err
			continue
		}
		g.listening[local] = true
		context.AfterFunc(g.ctx, func() { _ = listener.Close() })
		go g.accept(listener, host, port)
	}
	return failed
}

func (g *Gate) accept(listener net.Listener, host string, port uint16) {
	// A database's client would not have used the user's proxy, which would hardly let it through.
	dial := g.dialDirect
	if port == httpsPort {
		dial = g.dial
	}
	for {
		in, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		go func() {
			defer g.connections.Add(-1)
			if !g.admit(in) {
				return
			}
			out, err := dial(g.ctx, host, port)
			if err != nil {
				g.noteUnreachable(host, port, err)
				_ = in.SetReadDeadline(time.Now().Add(firstByteWait))
				_, _ = in.Read(make([]byte, 1))
				_ = in.Close()
				return
			}
			g.relay(in, out)
		}()
	}
}

// noteUnreachable logs why a forwarded connection failed, since the program sees only that it was closed.
func (g *Gate) noteUnreachable(host string, port uint16, err error) {
	if _, logged := errors.AsType[refusal](err); logged || g.ctx.Err() != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.refuse("%s is allowed, but could not be reached: %.300s", join(host, port), printable.Line(err.Error()))
}
