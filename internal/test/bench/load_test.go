package bench

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

// run is one timed load.
type run struct {
	perSecond   float64
	median, p99 time.Duration
}

// followUp returns the second request of a call, which depends on the reply to the first, or nil for none.
type followUp func(reply []byte) []byte

// drive makes one call for each request, over so many connections spread among addrs. The requests are signed and
// encoded beforehand, since that is the callers' work, and they share the server's cores here. then may be nil.
func drive(b *testing.B, addrs []string, connections int, requests [][]byte, then followUp) run {
	b.Helper()
	latencies := make([]time.Duration, len(requests))
	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for c := range connections {
		wg.Go(func() {
			conn := dial(b, addrs[c%len(addrs)])
			defer conn.Close()
			send := sender(conn)
			for n := int(next.Add(1) - 1); n < len(requests); n = int(next.Add(1) - 1) {
				sent := time.Now()
				body, err := send(requests[n])
				if err == nil && then != nil {
					if second := then(body); second != nil {
						_, err = send(second)
					}
				}
				if err != nil {
					b.Error(err)
					return
				}
				latencies[n] = time.Since(sent)
			}
		})
	}
	wg.Wait()
	if b.Failed() {
		b.FailNow()
	}
	elapsed := time.Since(start)
	slices.Sort(latencies)
	return run{float64(len(requests)) / elapsed.Seconds(), latencies[len(latencies)/2], latencies[len(latencies)*99/100]}
}

func dial(b *testing.B, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	check(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return conn
}

// sender returns a function that makes a request on conn. A reply's body lasts until the next request.
func sender(conn net.Conn) func(request []byte) ([]byte, error) {
	replies, body := bufio.NewReader(conn), &bytes.Buffer{}
	return func(request []byte) ([]byte, error) {
		if _, err := conn.Write(request); err != nil {
			return nil, err
		}
		resp, err := http.ReadResponse(replies, nil)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		body.Reset()
		if _, err := io.Copy(body, resp.Body); err != nil || resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusNoContent {
			return body.Bytes(), err
		}
		return nil, fmt.Errorf("%s: %s", resp.Status, body)
	}
}

func post(path, headers, body string) []byte {
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: bench\r\n%sContent-Length: %d\r\n\r\n%s", path, headers, len(body), body)
}

// member returns a string member of a JSON reply. It does not parse the reply, which would take time from the server.
func member(reply []byte, name string) string {
	_, rest, found := bytes.Cut(reply, []byte(`"`+name+`":"`))
	if !found {
		panic("a reply has no " + name) // Both servers would answer the revocation of no token with success.
	}
	value, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(value)
}

const formEncoded = "Content-Type: application/x-www-form-urlencoded\r\n"

// release follows an exchange.
func release(reply []byte) []byte {
	return post("/oauth/revoke", formEncoded, "token="+member(reply, "access_token"))
}

// The catalogue and the policy of the measured exchange.
const (
	readPolicy = `permit (principal in Group::"corp:support", action, resource) when { context.turn > 0 };
forbid (principal, action == Action::"thread.forward", resource) when { context.seen.containsAll(["untrusted", "private"]) };
`
	noLimits = "limits: {leases_per_agent: 10000000, requests_per_second: 1000000, sessions_per_agent: 1000000, stored_bytes_per_second: 1000000000}\n"
)

// holder is an open turn, with the key that it is bound to.
type holder struct {
	url  string
	key  *tokens.Key
	turn *client.Turn
}

func openTurns(b *testing.B, site *servertest.Site, agent string, n int) []holder {
	b.Helper()
	holders := make([]holder, n)
	principal, agentToken := site.Token(b, "corp:alice", "support"), site.Token(b, agent)
	parallel(n, 16, func(i int) {
		key, err := tokens.NewKey()
		check(b, err)
		c, err := client.New(client.Config{URL: site.URL, Key: key, HTTPClient: keepAlive})
		check(b, err)
		session, err := c.OpenSession(b.Context(), client.SessionOptions{PrincipalToken: principal, AgentToken: agentToken, Task: "summarise a thread"})
		check(b, err)
		turn, err := session.OpenTurn(b.Context(), client.TurnOptions{Ref: "message 1"})
		check(b, err)
		holders[i] = holder{site.URL, key, turn}
	})
	return holders
}

var keepAlive = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}

const readThread = `{"type":"thread.read","args":{"thread":"42"}}`

// exchanges returns n requests for a call, each with its own call_id and proof.
func exchanges(b *testing.B, holders []holder, n int, call, ttl string) [][]byte {
	requests := make([][]byte, n)
	parallel(n, 2, func(i int) {
		h := holders[i%len(holders)]
		proof, err := h.key.Proof(http.MethodPost, h.url+"/oauth/token", "", time.Now())
		check(b, err)
		form := url.Values{
			"grant_type": {api.GrantTypeExchange}, "subject_token": {h.turn.Token.Reveal()}, "subject_token_type": {api.TokenTypeJWT},
			"authorization_details": {"[" + call + "]"}, "call_id": {rand.Text()}, "ttl": {ttl},
		}
		requests[i] = post("/oauth/token", formEncoded+"DPoP: "+proof+"\r\n", form.Encode())
	})
	return requests
}

func parallel(n, workers int, fn func(i int)) {
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := w; i < n; i += workers {
				fn(i)
			}
		})
	}
	wg.Wait()
}

// check may be called from any goroutine.
func check(b *testing.B, err error) {
	if err != nil {
		panic(fmt.Sprintf("%s: %v", b.Name(), err))
	}
}
