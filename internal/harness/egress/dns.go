package egress

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	maxQueryBytes = 4096
	// standInTTL is in seconds. A name keeps its stand-in for good.
	standInTTL = 3600
)

// serveDNS answers queries until conn is closed. It never passes one on.
func (g *Gate) serveDNS(conn *net.UDPConn) {
	query, control := make([]byte, maxQueryBytes), make([]byte, 128)
	for {
		n, controlSize, _, from, err := conn.ReadMsgUDPAddrPort(query, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if reply := g.answer(query[:max(n, 0)]); reply != nil {
			_, _, _ = conn.WriteMsgUDPAddrPort(reply, control[:controlSize], from) // The program asks again.
		}
	}
}

// answer returns the reply to a query, or nil if it is none. An allowed name has one A record, and no others.
func (g *Gate) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	var address netip.Addr
	address, reply.RCode = g.lookUp(canonical(question.Name.String()), question.Type)
	if address.IsValid() && question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: standInTTL},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	packed, _ := reply.Pack() // On failure it is nil.
	return packed
}

func (g *Gate) lookUp(name string, kind dnsmessage.Type) (netip.Addr, dnsmessage.RCode) {
	if name == "" {
		return netip.Addr{}, dnsmessage.RCodeNameError
	}
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if name == localhost {
		return loopback, dnsmessage.RCodeSuccess
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	address, err := g.standInFor(name)
	hostname, _ := os.Hostname() // Without one, no name matches.
	switch {
	case address.IsValid():
		return address, dnsmessage.RCodeSuccess
	case err != nil:
		return address, dnsmessage.RCodeServerFailure
	case name == canonical(hostname) || strings.HasSuffix(name, "."+localhost): // The program's own servers.
		return loopback, dnsmessage.RCodeSuccess
	case kind != dnsmessage.TypePTR: // Servers ask for their clients' names, which is no attempt to reach a host.
		_ = g.refuse("refused to look up %s; to allow it, add --allow-host %[1]s, with :PORT unless that is 80 or 443", name)
	}
	return address, dnsmessage.RCodeNameError
}
