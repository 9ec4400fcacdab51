package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func mustParse(t testing.TB, text string) Rule {
	t.Helper()
	rule, err := ParseRule(text)
	expect.OK(t, err)
	return rule
}

// newGate returns a gate that has no proxy of the user's, and can resolve no name.
func newGate(t testing.TB, texts ...string) *Gate {
	t.Helper()
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToUpper(name), "")
	}
	var rules []Rule
	for _, text := range texts {
		rules = append(rules, mustParse(t, text))
	}
	g, err := New(rules)
	expect.OK(t, err)
	g.resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no DNS") }}
	t.Cleanup(func() { g.Close() })
	return g
}

func TestWhatARuleAllows(t *testing.T) {
	for _, c := range []struct{ rule, allowed, refused string }{
		{"Example.com.", "example.com:443 EXAMPLE.COM.:80", "example.com:22 a.example.com:443 example.com.test:443 example.com..:80 example.com"},
		{"k.example.com", "K.example.com:80", "\u212a.example.com:80"},
		{"example.com:22", "example.com:22", "example.com:443 example.com:65558"},
		{"*.example.com", "a.example.com:443 a.b_c.example.com:80", "example.com:443 aexample.com:443 .example.com:443 a/.example.com:443 a@b.example.com:80"},
		{"192.0.2.7:5432", "192.0.2.7:5432 [::ffff:192.0.2.7]:5432", "192.0.2.8:5432 3221225991:5432 192.0.2.07:5432"},
		{"2001:db8::7", "[2001:DB8:0::7]:443", "[2001:db8::7%lo]:443"},
		{"[2001:db8::7]", "[2001:db8::7]:80", "[2001:db8::8]:80"},
		{"localhost:8080", "localhost:8080 127.0.0.1:8080 [::1]:8080", "127.0.0.2:8080 127.1:8080 0.0.0.0:8080 localhost:80"},
	} {
		g := newGate(t, c.rule)
		for want, targets := range map[bool]string{true: c.allowed, false: c.refused} {
			for target := range strings.FieldsSeq(targets) {
				if _, _, err := g.check(target); (err == nil) != want {
					t.Errorf("with %s, %s gives %v", c.rule, target, err)
				}
			}
		}
	}
}

func TestBadRules(t *testing.T) {
	for want, texts := range map[string][]string{
		"no scheme":   {"https://example.com", "example.com/a", "192.0.2.0/24"},
		"1 to 65535":  {"example.com:", "example.com:0", "example.com:65536", "example.com:*"},
		"such as *.e": {"", "*", "*.", "a.*.com", "*example.com", "*.192.0.2.7", "a b", "a,b", "bücher.example", "127.1", ":443", strings.Repeat("a.", 127) + "a"},
	} {
		for _, text := range texts {
			_, err := ParseRule(text)
			expect.Error(t, err, want)
		}
	}
}

// Nothing is dialled here.
func TestANameMayLeadToALocalAddressOnlyIfThatIsNamed(t *testing.T) {
	g := newGate(t, "*.example.com", "127.0.0.2:443", "169.254.7.7")
	g.AllowBackend(mustParse(t, "db.example.net"))
	g.AllowBackend(mustParse(t, "*.example.org"))
	for _, c := range []struct{ host, allowed, refused string }{
		{"a.example.com", "192.0.2.1 10.0.0.1 2001:db8::1 127.0.0.2 169.254.7.7", "127.0.0.1 ::1 ::ffff:127.0.0.1 0.0.0.0 :: 169.254.7.8 fe80::1%lo 224.0.0.1 " + ec2Metadata.String()},
		{"db.example.net", "127.0.0.1 ::1", "169.254.7.8"},
		{"a.example.org", "192.0.2.1", "127.0.0.1"},
	} {
		for want, addresses := range map[bool]string{true: c.allowed, false: c.refused} {
			for address := range strings.FieldsSeq(addresses) {
				if err := g.checkAddress(c.host, httpsPort, netip.MustParseAddr(address)); (err == nil) != want {
					t.Errorf("%s at %s gives %v", c.host, address, err)
				}
			}
		}
	}
}

func TestTheLogIsBounded(t *testing.T) {
	g := newGate(t)
	for i := range 1000 {
		_, _, err := g.check(fmt.Sprintf("host%d.example.com:22", i/2))
		expect.Error(t, err, "--allow-host")
	}
	if log := g.Close(); len(log) != maxLogLines+1 || !strings.HasSuffix(log[1], "--allow-host host1.example.com:22") || !strings.Contains(log[maxLogLines], "more") {
		t.Errorf("the log is %q", log)
	}
}

// serve calls handle for each connection to a new loopback port, and returns its address.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func connect(t *testing.T, proxy *url.URL, target, early string) *net.TCPConn {
	conn, err := net.Dial("tcp", proxy.Host)
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: %s\r\n\r\n%s", target, basicAuth(proxy.User), early)
	return conn.(*net.TCPConn)
}

func TestATunnelCarriesEarlyBytesAndAHalfClose(t *testing.T) {
	server := serve(t, func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "got %s", all)
	})
	proxy, err := newGate(t, server).ListenOnHost()
	expect.OK(t, err)
	conn := connect(t, proxy, server, "early")
	expect.OK(t, conn.CloseWrite())
	if reply, _ := io.ReadAll(conn); !strings.HasSuffix(string(reply), "OK\r\n\r\ngot early") {
		t.Errorf("got %q", reply)
	}
}

func TestConnectionsAreLimitedAndEndAtClose(t *testing.T) {
	server := serve(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	g := newGate(t, server)
	proxy, err := g.ListenOnHost()
	expect.OK(t, err)
	g.connections.Store(maxConnections - 1)
	last := connect(t, proxy, server, "")
	expect.OK(t, readTunnelReply(last))
	expect.Error(t, readTunnelReply(connect(t, proxy, server, "")), "no HTTP reply")
	if log := g.Close(); len(log) != 1 || !strings.Contains(log[0], "1024 were open") {
		t.Errorf("the log is %q", log)
	}
	if _, err := last.Read(make([]byte, 1)); err == nil {
		t.Error("the tunnel outlived the gate")
	}
}

func TestAServerSpeaksFirstThroughTheUsersProxy(t *testing.T) {
	for scheme, handle := range map[string]func(net.Conn){
		"http": func(conn net.Conn) {
			if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\nhello from %s", r.Host)
			}
		},
		"socks5": func(conn net.Conn) {
			packet := make([]byte, 512)
			_, _ = conn.Read(packet)
			_, _ = conn.Write([]byte{5, 0})
			if n, err := conn.Read(packet); err == nil {
				fmt.Fprintf(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00hello from %s:%d", packet[5:n-2], packet[n-1])
			}
		},
	} {
		g := newGate(t, "git.example.com:22")
		t.Setenv("ALL_PROXY", scheme+"://"+serve(t, handle))
		var err error
		g.upstream, err = upstreamFromEnv()
		expect.OK(t, err)
		conn, err := g.dial(t.Context(), "git.example.com", 22)
		expect.OK(t, err)
		if greeting, _ := io.ReadAll(conn); string(greeting) != "hello from git.example.com:22" {
			t.Errorf("through %s came %q", scheme, greeting)
		}
		expect.OK(t, conn.Close())
	}
}

func TestABadProxyIsRefusedWithoutItsPassword(t *testing.T) {
	newGate(t)
	for _, value := range []string{"http://me:hun/ter2@proxy", "http://me:12#ter2@proxy", "ftp://me:ter2@proxy", "socks4://me:ter2@proxy", "me:ter2@proxy:0"} {
		t.Setenv("https_proxy", value)
		if _, err := New(nil); err == nil || !strings.HasPrefix(err.Error(), "https_proxy: ") || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%s gives %v", value, err)
		}
	}
}

// smallNetwork records what is opened in it, and has room for four listeners.
type smallNetwork struct{ opened []string }

func (n *smallNetwork) Listen(address netip.AddrPort) (net.Listener, error) {
	if len(n.opened) == 4 {
		return nil, errors.New("it is full")
	}
	n.opened = append(n.opened, address.String())
	return net.Listen("tcp", "127.0.0.1:0")
}

func (*smallNetwork) Close() error { return nil }

func query(t testing.TB, name string) []byte {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}
	packed, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack()
	expect.OK(t, err)
	return packed
}

func TestANameKeepsItsStandInAndGainsPorts(t *testing.T) {
	g, network := newGate(t, "*.example.com:22"), &smallNetwork{}
	g.network = network
	lookUp := func(name, want string) {
		t.Helper()
		var reply dnsmessage.Message
		expect.OK(t, reply.Unpack(g.answer(query(t, name))))
		got := reply.RCode.String()
		if len(reply.Answers) == 1 {
			got = netip.AddrFrom4(reply.Answers[0].Body.(*dnsmessage.AResource).A).String()
		}
		if got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	lookUp("a.example.com.", "198.18.0.1")
	lookUp("example.com.", "RCodeNameError")
	lookUp("b.example.com.", "198.18.0.2")
	for range 2 {
		g.AllowBackend(mustParse(t, "a.example.com:5432"))
		g.AllowBackend(mustParse(t, "192.0.2.7:5432"))
	}
	lookUp("c.example.com.", "RCodeServerFailure")
	lookUp("A.Example.com.", "198.18.0.1")
	if want := []string{"198.18.0.1:22", "198.18.0.2:22", "198.18.0.1:5432", "192.0.2.7:5432"}; !slices.Equal(network.opened, want) || len(g.rules) != 3 {
		t.Errorf("opened %v, with the rules %v", network.opened, g.rules)
	}
	if log := g.Close(); len(log) != 2 || !strings.Contains(log[1], "c.example.com could be reached only through the proxy: it is full") {
		t.Errorf("the log is %q", log)
	}
}

var flagInLine = regexp.MustCompile(`--allow-host (\S+)$`)

// FuzzRefusal checks that a refusal is short and printable, and that the flag it names would allow the target.
func FuzzRefusal(f *testing.F) {
	for _, seed := range []string{"example.com:443", "[::1]:22", "[::1]:80", "\x1b[2J:1", "$(id).example.com:80", "\u202e:80", strings.Repeat("\xff", 999)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		_, _, err := newGate(t).check(target)
		if err == nil || len(err.Error()) > 1000 || printable.Line(err.Error()) != err.Error() {
			t.Fatalf("%q gives %q", target, err)
		}
		if flag := flagInLine.FindStringSubmatch(err.Error()); flag != nil {
			_, _, err := newGate(t, flag[1]).check(target)
			expect.OK(t, err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add(query(f, "example.com."))
	f.Add(query(f, "\x1b[2J.example.com."))
	f.Add([]byte("not a query"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		g := newGate(t)
		var reply dnsmessage.Message
		if packed := g.answer(packet); packed != nil && (reply.Unpack(packed) != nil || !reply.Response) {
			t.Errorf("%q is answered with %q", packet, packed)
		}
		if log := strings.Join(g.Close(), ""); printable.Line(log) != log {
			t.Errorf("%q is logged as %q", packet, log)
		}
	})
}
