package intake

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func startWith(t *testing.T, opts Options, handler http.HandlerFunc) *site {
	s := &site{t: t, server: &http.Server{Handler: handler, ReadHeaderTimeout: time.Hour}, conns: make(chan net.Conn, 1000)}
	go s.server.Serve(Guard(s.server, s, opts)) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _ = s.server.Close() })
	return s
}

// tunnel takes the connection over at /quiet and /flood.
func tunnel(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/" {
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	if r.URL.Path == "/flood" {
		_, _ = conn.Write(make([]byte, 1<<20))
	}
	_, _ = io.Copy(io.Discard, conn)
}

func TestAHijackedConnectionKeepsItsSeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWith(t, optionsFor(Limits{Seats: 3, WaitingBytes: 1 << 20, LargeBytes: 1 << 20}), tunnel)
		quiet := []net.Conn{s.send(1, post("/quiet", "")), s.send(1, post("/quiet", ""))}
		time.Sleep(time.Minute)
		unread := s.send(1, post("/flood", ""))
		time.Sleep(patience)
		s.expect(s.send(2, post("/", "")), http.StatusOK)
		if countOpen(unread) != 0 || countOpen(quiet...) != 2 {
			t.Error("the tunnel that nobody reads was not the one to make way")
		}
		for range 10 {
			quiet = append(quiet, s.send(1, post("/quiet", "")))
			time.Sleep(2 * patience)
		}
		if open := countOpen(quiet...); open != 3 {
			t.Errorf("%d tunnels are open on 3 seats", open)
		}
	})
}

func TestARefusalForLoadInTheClientsForm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := optionsFor(Limits{Seats: 10, WaitingBytes: 1 << 20, LargeBytes: 2})
		opts.Refuse = func(w http.ResponseWriter, r *http.Request, _ int, _ *refusal.Error) bool {
			if r.URL.Path == "/own" {
				w.WriteHeader(http.StatusTeapot)
			}
			return r.URL.Path == "/own"
		}
		s, large := startWith(t, opts, serve), " HTTP/1.1\r\nHost: a\r\nA: "+strings.Repeat("a", smallRequest)+"\r\n\r\n"
		s.send(1, "GET /hold"+large)
		s.expect(s.send(1, "GET /own"+large), http.StatusTeapot)
		s.expect(s.send(1, "GET /"+large), http.StatusTooManyRequests)
	})
}

func TestPlainHTTPAndTLSOnOnePort(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	opts := optionsFor(LimitsFor(0))
	opts.AlsoTLS = &tls.Config{Certificates: lender.TLS.Certificates, MinVersion: tls.VersionTLS12}
	server := httptest.NewUnstartedServer(http.HandlerFunc(serve))
	server.Listener = Guard(server.Config, server.Listener, opts)
	server.Start()
	defer server.Close()
	// A client that says nothing holds up no other.
	silent, err := net.Dial("tcp", server.Listener.Addr().String())
	expect.OK(t, err)
	defer silent.Close()
	for _, scheme := range []string{"http", "https", "https", "http"} {
		reply, err := lender.Client().Post(scheme+"://"+server.Listener.Addr().String()+"/large", "text/plain", strings.NewReader("a body"))
		expect.OK(t, err)
		n, err := io.Copy(io.Discard, reply.Body)
		if expect.OK(t, reply.Body.Close()); err != nil || n != 1<<20 || (reply.TLS != nil) != (scheme == "https") {
			t.Errorf("over %s, got %d bytes and %v", scheme, n, err)
		}
	}
}
