package egress

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

const (
	httpPort, httpsPort = 80, 443
	maxNameBytes        = 253
	localhost           = "localhost"
)

var (
	// namePattern wants a letter at the start of the last label: resolvers read 127.1 and 0x7f000001 as addresses.
	namePattern = lazy.Regexp(`^([\w-]{1,63}\.)*[A-Za-z_][\w-]{0,62}$`)
	// localhostAddresses are what localhost stands for.
	localhostAddresses = []string{"127.0.0.1", "::1"}
	// ec2Metadata is the one address of a cloud's metadata service over IPv6 that we know of. It is not link-local.
	ec2Metadata = netip.MustParseAddr("fd00:ec2::254")
)

// Rule allows TCP connections to some ports of a host, or of every name under a domain.
type Rule struct {
	// host is canonical.
	host     string
	wildcard bool
	ports    []uint16
	// backend lets the name lead to a loopback address, since the issuer's operator chose it.
	backend bool
}

// ParseRule reads HOST[:PORT], where HOST is a name, *.DOMAIN or an IP address. Without a port, it allows 80 and 443.
func ParseRule(text string) (Rule, error) {
	rule := Rule{ports: []uint16{httpPort, httpsPort}}
	if strings.Contains(text, "/") {
		return Rule{}, errors.New("write one host, with no scheme, path or prefix length, such as example.com or example.com:8443")
	}
	if host, port, err := net.SplitHostPort(text); err == nil {
		number, ok := parsePort(port)
		if !ok {
			return Rule{}, errors.New("write a port from 1 to 65535")
		}
		text, rule.ports = host, []uint16{number}
	} else if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	text, rule.wildcard = strings.CutPrefix(text, "*.")
	rule.host = canonical(text)
	if rule.host == "" || rule.wildcard && isAddress(rule.host) {
		return Rule{}, errors.New("write a name in ASCII, a wildcard such as *.example.com, or an IP address; one for each flag")
	}
	return rule, nil
}

// Ports returns the ports that the rule allows.
func (r Rule) Ports() []uint16 { return r.ports }

// IsLoopback reports whether the rule names localhost or a loopback address.
func (r Rule) IsLoopback() bool {
	address, _ := netip.ParseAddr(r.host) // A name gives the zero address, which is not loopback.
	return r.host == localhost || address.IsLoopback()
}

// covers reports whether the rule is for a canonical host.
func (r Rule) covers(host string) bool {
	if r.wildcard {
		return strings.HasSuffix(host, "."+r.host)
	}
	return host == r.host || r.host == localhost && slices.Contains(localhostAddresses, host)
}

func parsePort(text string) (uint16, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), err == nil && port != 0
}

// canonical returns the one spelling of a name or an IP address, or "" if host is neither. The result is safe to print
// and to paste into a shell.
func canonical(host string) string {
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		return address.Unmap().String()
	}
	// Check before changing case, which would turn the Kelvin sign into k.
	host = strings.TrimSuffix(host, ".")
	if len(host) > maxNameBytes || !namePattern().MatchString(host) {
		return ""
	}
	return strings.ToLower(host)
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// isLocal reports whether address is this machine's loopback or on its link, where services trust whoever can connect.
func isLocal(address netip.Addr) bool { return !address.IsGlobalUnicast() || address == ec2Metadata }

func join(host string, port uint16) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
