package harness

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/egress"
	"github.com/jitissuer/jit-issuer/internal/harness/signing"
)

var (
	proxyVars   = []string{"http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}
	noProxyVars = []string{"no_proxy", "NO_PROXY"}
)

// ownServers is the no_proxy with which a child behind the gate reaches servers that it started itself.
const ownServers = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"

// childNetwork is how a child reaches other hosts.
type childNetwork struct {
	// gate is nil unless the hosts are limited.
	gate *egress.Gate
	// ports are those that a child with limited ports needs for it, besides its backends'.
	ports []uint16
}

// setUpNetwork limits the hosts that the agent can reach, or else gives it the user's proxy.
func (l *launch) setUpNetwork() error {
	network, err := l.opts.Confine.openNetwork(l.env, &l.policy)
	if err != nil || network.gate == nil {
		return err
	}
	l.cleanups = append(l.cleanups, network.close)
	l.broker.OnLease = func(lease *client.Lease) {
		// The tool's helper reports a delivery that cannot be used.
		if d, err := deliveryOf(lease); err == nil {
			network.allowBackend(d)
		}
	}
	// Git asks for a credential only once the server has asked for one, so its origin cannot wait for a lease.
	for _, entry := range l.opts.Scope {
		var d delivery
		d.GitOrigin = l.opts.issuer.Actions[entry.Action].GitOrigin
		network.allowBackend(d)
	}
	return nil
}

// openNetwork sets the child's proxy variables in env. If the hosts are limited, it also opens a gate, and has policy
// put the child behind it.
func (o ConfineOptions) openNetwork(env environment, policy *confine.Policy) (network childNetwork, err error) {
	if len(o.AllowHosts) == 0 {
		return childNetwork{ports: o.passOnProxies(env)}, nil
	}
	isolated := !o.Off && confine.CheckIsolation() == nil
	var rules []egress.Rule
	for _, text := range slices.Concat(o.AllowHosts, o.NeededHosts) {
		rule, err := egress.ParseRule(text)
		if err != nil {
			return network, fmt.Errorf("--allow-host %.80q: %w", text, err)
		}
		rules = append(rules, rule)
		// Without isolation, a port would be open on every host. Only loopback cannot go through the proxy.
		if isolated || rule.IsLoopback() {
			network.ports = append(network.ports, rule.Ports()...)
		}
	}
	if network.gate, err = egress.New(rules); err != nil {
		return network, err
	}
	policy.ServeNetwork = func(n *confine.Network) error { return network.gate.Serve(n, n.DNS) }
	proxy := &url.URL{Scheme: "http", Host: egress.ProxyAddress.String()}
	if !isolated {
		if proxy, err = network.gate.ListenOnHost(); err != nil {
			return network, err
		}
	}
	for _, name := range proxyVars {
		env[name] = proxy.String()
	}
	for _, name := range noProxyVars {
		env[name] = ownServers
	}
	_, port, err := egress.ParseProxy(proxy.String())
	network.ports = append(network.ports, port)
	return network, err
}

// passOnProxies copies the user's proxy variables to env, and returns the proxies' ports. It leaves out a proxy's user
// and password, and says so, unless --env names the variable or an enclosing run has already decided.
func (o ConfineOptions) passOnProxies(env environment) (ports []uint16) {
	for _, name := range noProxyVars {
		if value := os.Getenv(name); value != "" {
			env[name] = value
		}
	}
	var withheld []string
	for _, name := range proxyVars {
		value := os.Getenv(name)
		if value == "" {
			continue
		}
		proxy, port, err := egress.ParseProxy(value)
		switch {
		case err != nil && slices.Contains(o.Env, name):
			continue
		case err != nil:
			notice("%s is not passed on; %v", name, err)
			continue
		case proxy.User != nil && !slices.Contains(o.Env, name) && brokerFolder() == "":
			proxy.User = nil
			value, withheld = proxy.String(), append(withheld, name)
		}
		env[name], ports = value, append(ports, port)
	}
	if withheld != nil {
		notice("the command gets your proxy without its password; hand that over with --env %s, "+
			"or use --allow-host, with which issuer logs in to the proxy for it", strings.Join(withheld, ","))
	}
	return ports
}

// bypassProxies keeps a tool from sending its requests for the signing proxy to the user's own, which would see the
// secret and could not reach this machine's loopback.
func (d delivery) bypassProxies(env environment) {
	proxied := slices.ContainsFunc(proxyVars, func(name string) bool { return env[name] != "" })
	if !proxied || !signing.IsSecret(d.Secrets["ISSUER_ACCESS_TOKEN"]) {
		return
	}
	// Tools differ in which of the two they read first, so one that is new repeats the other.
	either := cmp.Or(env["no_proxy"], env["NO_PROXY"])
	for _, name := range noProxyVars {
		list := cmp.Or(env[name], either)
		if list != "*" && !slices.Contains(strings.Split(list, ","), signing.Host) {
			list = strings.TrimPrefix(list+","+signing.Host, ",")
		}
		env[name] = list
	}
}

// allowBackend lets the child reach a lease's backend, from now until the child ends.
func (n childNetwork) allowBackend(d delivery) {
	if n.gate == nil {
		return
	}
	for _, host := range d.hosts() {
		// If the address is no host's, the child's attempt is refused and logged like any other.
		if rule, err := egress.ParseRule(host); err == nil {
			n.gate.AllowBackend(rule)
		}
	}
}

// close ends the child's connections, and tells the user what was refused.
func (n childNetwork) close() {
	if n.gate == nil {
		return
	}
	for _, line := range n.gate.Close() {
		notice("%s", line)
	}
}
