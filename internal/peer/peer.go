// Package peer finds the address that a request came from.
package peer

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Addr returns the nearest address that is not a trusted proxy's. Anyone can write
// X-Forwarded-For, so it is read from the right, and only as far as trusted proxies
// wrote it. The result is invalid, and so in no network, if it cannot be told.
func Addr(r *http.Request, proxies []netip.Prefix) netip.Addr {
	addr := parse(r.RemoteAddr)
	hops := strings.FieldsFunc(strings.Join(r.Header.Values("X-Forwarded-For"), ","), func(r rune) bool { return r == ',' })
	for _, hop := range slices.Backward(hops) {
		if !slices.ContainsFunc(proxies, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			break
		}
		addr = parse(strings.TrimSpace(hop))
	}
	return addr
}

func parse(text string) netip.Addr {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text) // An error leaves it invalid.
		addr = withPort.Addr()
	}
	return addr.Unmap().WithZone("")
}
