package harness_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// The hosts of a testNetwork. All are on its loopback device.
var testHosts = map[string]string{
	"api.example.com": "192.0.2.10", "a.cdn.example.com": "192.0.2.11", "b.c.cdn.example.com": "192.0.2.11", "cdn.example.com": "192.0.2.11",
	"registry.example.com": "192.0.2.12", "mail.example.com": "192.0.2.13", "other.example.com": "192.0.2.66",
	"local.cdn.example.com": "127.0.0.2", "db.example.com": "127.0.0.1",
}

// testNetwork is a network namespace with only loopback, its own DNS server, and web servers on every address.
type testNetwork struct {
	t *testing.T
	// certificate is for *.example.com, and key is its key.
	certificate, key string

	mu sync.Mutex
	// seen holds the names that DNS was asked for, and the addresses at which something arrived.
	seen []string
}

// inTestNetwork runs the test again in a namespace of its own, and returns nil. In that second run it returns the network.
func inTestNetwork(t *testing.T) *testNetwork {
	t.Helper()
	const marker = "IN_TEST_NETWORK"
	if os.Getenv(marker) == "" {
		t.Parallel()
		if os.Geteuid() != 0 {
			testenv.Skip(t, "needs a network namespace, so run it as root")
		}
		cmd := exec.Command("/proc/self/exe", "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$") //nolint:gosec // This test.
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), marker+"="+binary(t)), &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
			t.Fatalf("%v\n%s", err, out)
		}
		return nil
	}
	program = os.Getenv(marker)
	n := &testNetwork{t: t}
	n.certificate, n.key = loopbackCertificate(t)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	expect.OK(t, err)
	defer unix.Close(fd)
	up, _ := unix.NewIfreq("lo")
	up.SetUint16(unix.IFF_UP)
	alias, _ := unix.NewIfreq("lo:1")
	expect.OK(t, errors.Join(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, up), alias.SetInet4Addr([]byte{192, 0, 2, 1}), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, alias)))
	n.replace("/etc/resolv.conf", "nameserver 127.0.0.53\nsearch corp.example.com\n")
	n.replace("/etc/hosts", "127.0.0.1 localhost\n192.0.2.14 listed.example.com\n")
	n.serveDNS()
	for _, port := range []string{"80", "443", "1023", "8080"} {
		n.serveWeb(port)
	}
	return n
}

func (n *testNetwork) replace(path, text string) {
	file := filepath.Join(n.t.TempDir(), "file")
	expect.OK(n.t, errors.Join(os.WriteFile(file, []byte(text), 0o644), unix.Mount(file, path, "", unix.MS_BIND, ""))) //nolint:gosec // Everyone reads it.
}

func (n *testNetwork) note(what string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seen = append(n.seen, what)
}

// neverSaw fails the test if a lookup or a connection has mentioned one of the texts.
func (n *testNetwork) neverSaw(texts ...string) {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, text := range texts {
		if len(n.seen) == 0 || slices.ContainsFunc(n.seen, func(seen string) bool { return strings.Contains(seen, text) }) {
			n.t.Errorf("want traffic, and none for %s; the network saw %q", text, n.seen)
		}
	}
}

func (n *testNetwork) serveDNS() {
	conn, err := net.ListenPacket("udp", "127.0.0.53:53")
	expect.OK(n.t, err)
	go func() {
		for packet := make([]byte, 1500); ; {
			size, from, _ := conn.ReadFrom(packet)
			var m dnsmessage.Message
			if m.Unpack(packet[:size]) != nil || len(m.Questions) == 0 {
				n.note(string(packet[:size]))
				continue
			}
			q := m.Questions[0]
			n.note(q.Name.String())
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if address, err := netip.ParseAddr(testHosts[strings.TrimSuffix(q.Name.String(), ".")]); err != nil {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: address.As4()}}}
			}
			reply, _ := m.Pack()
			_, _ = conn.WriteTo(reply, from)
		}
	}()
}

// serve serves a port of every address, with TLS if its number ends in 443.
func (n *testNetwork) serve(port string, handler http.HandlerFunc) {
	listener, err := net.Listen("tcp", ":"+port)
	expect.OK(n.t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}} //nolint:gosec // A test's.
	server.Config.ConnState = func(conn net.Conn, _ http.ConnState) { n.note(conn.LocalAddr().String()) }
	if strings.HasSuffix(port, "443") {
		server.StartTLS()
	} else {
		server.Start()
	}
}

// serveWeb answers with the address that was reached.
func (n *testNetwork) serveWeb(port string) {
	n.serve(port, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "reached %v\n", r.Context().Value(http.LocalAddrContextKey)) //nolint:gosec // Plain text for curl.
	})
}

// serveCorporateProxy serves a proxy for alice:p%40ss. It alone knows the host outside.example.com.
func (n *testNetwork) serveCorporateProxy(port string) {
	n.serve(port, func(w http.ResponseWriter, r *http.Request) {
		n.note("proxy for " + r.URL.Host)
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic YWxpY2U6cEBzcw==":
			http.Error(w, "who are you", http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect:
			fmt.Fprintf(w, "proxied %s\n", r.URL) //nolint:gosec // Plain text for curl.
		default:
			out, err := net.Dial("tcp", "192.0.2.99:443")
			in, _, notHijacked := http.NewResponseController(w).Hijack()
			if err != nil || notHijacked != nil {
				panic(errors.Join(err, notHijacked))
			}
			defer in.Close()
			defer out.Close()
			_, _ = io.WriteString(in, "HTTP/1.1 200 OK\r\n\r\n")
			go io.Copy(in, out) //nolint:errcheck // The client sees a failure.
			_, _ = io.Copy(out, in)
		}
	})
}

// nobody returns a user who is not root, with a local issuer, in a working folder that holds no secret. In scripts, $RUN
// is issuer run, and `sh fetch URL` gets a page with Node, which ignores the proxy variables.
func (n *testNetwork) nobody() *user {
	u := newUser(n.t, nil)
	dir, err := os.MkdirTemp("", "unprivileged")
	expect.OK(n.t, err)
	n.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	u.work = dir
	u.sh(0, "mkdir bin work; cp $(command -v issuer) bin/; cp "+n.certificate+" ca.pem")
	u.sh(0, `echo 'exec node -e "fetch(process.argv[1]).then(r => r.text()).then(console.log, e => { console.log(e.cause.code); process.exit(1) })" $1' >work/fetch`)
	u.sh(0, "chown -R 65534:65534 .")
	u.account = &syscall.Credential{Uid: 65534, Gid: 65534}
	u.env = append(u.env, "HOME="+dir, "PATH="+dir+"/bin:/usr/bin:/bin", "CURL_CA_BUNDLE="+dir+"/ca.pem", "NODE_EXTRA_CA_CERTS="+dir+"/ca.pem")
	u.initialise()
	u.work, u.env = dir+"/work", append(u.env, "ISSUER_CONFIG="+dir+"/issuer.yaml", "RUN=issuer run --scope contacts.read")
	return u
}
