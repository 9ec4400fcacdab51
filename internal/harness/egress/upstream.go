package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"
)

const (
	maxProxyReplyBytes = 64 << 10
	// lookUpTimeout bounds the check of a name that a proxy will resolve. Behind one, DNS may never answer.
	lookUpTimeout = time.Second
)

var proxyPorts = map[string]uint16{
	"http": httpPort, "https": httpsPort, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080,
}

// ParseProxy reads the value of a variable such as https_proxy, and returns the proxy and its port. Its error does not
// repeat the value, which may hold a password.
func ParseProxy(value string) (*url.URL, uint16, error) {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	// A password with an unescaped / or # would end up in the path or the fragment.
	u, err := url.Parse(value)
	if err == nil && u.Hostname() != "" && proxyPorts[u.Scheme] != 0 && !strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		if port, ok := parsePort(cmp.Or(u.Port(), fmt.Sprint(proxyPorts[u.Scheme]))); ok {
			return u, port, nil
		}
	}
	return nil, 0, errors.New("write it as http://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded")
}

// upstreamFromEnv returns a function that gives a URL's proxy, with its port, or nil. As in curl, lower case wins.
func upstreamFromEnv() (func(*url.URL) (*url.URL, error), error) {
	get := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))) }
	cfg := httpproxy.Config{NoProxy: get("no_proxy")}
	for name, setting := range map[string]*string{"http_proxy": &cfg.HTTPProxy, "https_proxy": &cfg.HTTPSProxy} {
		if get(name) == "" {
			name = "all_proxy"
		}
		if get(name) == "" {
			continue
		}
		u, port, err := ParseProxy(get(name))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if strings.HasPrefix(u.Scheme, "socks4") {
			return nil, fmt.Errorf("%s: --allow-host cannot go through SOCKS 4; name an http, https or socks5 proxy", name)
		}
		u.Host = join(u.Hostname(), port)
		*setting = u.String()
	}
	return cfg.ProxyFunc(), nil
}

// proxyFor returns the user's proxy for an allowed host, or nil if that is to be reached directly. The proxy will
// resolve the name itself, so all that can be checked is what the name means here.
func (g *Gate) proxyFor(ctx context.Context, scheme, host string, port uint16) (*url.URL, error) {
	via, err := g.upstream(&url.URL{Scheme: scheme, Host: join(host, port)})
	if via == nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	addresses, _ := g.resolver.LookupNetIP(ctx, "ip", host) // Perhaps only the proxy can resolve it.
	for _, address := range addresses {
		if err := g.checkAddress(host, port, address); err != nil {
			return nil, err
		}
	}
	return via, nil
}

// dial connects to an allowed host, through the user's proxy for HTTPS if that applies.
func (g *Gate) dial(ctx context.Context, host string, port uint16) (net.Conn, error) {
	via, err := g.proxyFor(ctx, "https", host, port)
	if err != nil {
		return nil, err
	} else if via == nil {
		return g.dialDirect(ctx, host, port)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := tunnel(ctx, via, join(host, port))
	if err != nil {
		return nil, fmt.Errorf("through the proxy %s: %w", via.Host, err)
	}
	return conn, nil
}

// tunnel asks the proxy via for a connection to target.
func tunnel(ctx context.Context, via *url.URL, target string) (net.Conn, error) {
	var dialer proxy.ContextDialer = &net.Dialer{}
	switch via.Scheme {
	case "https":
		dialer = &tls.Dialer{}
	case "socks5", "socks5h":
		socks, err := proxy.FromURL(via, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", target)
	}
	conn, err := dialer.DialContext(ctx, "tcp", via.Host)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if via.User != nil {
		request.Header.Set("Proxy-Authorization", basicAuth(via.User))
	}
	if err := cmp.Or(request.Write(conn), readTunnelReply(conn)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func readTunnelReply(conn net.Conn) error {
	head := bufio.NewReader(io.LimitReader(byteByByte{conn}, maxProxyReplyBytes))
	reply, err := http.ReadResponse(head, nil) //nolint:bodyclose // The rest is the tunnel.
	if err != nil {
		return errors.New("it sent no HTTP reply")
	} else if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	return nil
}

// byteByByte keeps a buffer from reading past the proxy's reply, into the greeting of a server that speaks first.
type byteByByte struct{ io.Reader }

func (r byteByByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

func basicAuth(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}
