package mcp_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
)

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// timed sends a request and reads all of its reply, which must hold the phrase.
func timed(b *testing.B, r *http.Request, phrase string) time.Duration {
	began := time.Now()
	reply, err := http.DefaultClient.Do(r) //nolint:gosec // The benchmark's own server.
	expect.OK(b, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	took := time.Since(began)
	if err != nil || !strings.Contains(string(body), phrase) {
		b.Fatalf("got %d %.300s: %v", reply.StatusCode, body, err)
	}
	return took
}

// message returns a request of the newer era, with its proof if the token has a key. params ends with a comma.
func message(b *testing.B, a *apitest.API, turn apitest.Holder, method, tool, params string) *http.Request {
	r, err := http.NewRequest(http.MethodPost, a.URL+"/mcp", strings.NewReader(fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s"_meta":
		{"io.modelcontextprotocol/protocolVersion":%q,"io.modelcontextprotocol/clientCapabilities":{}}}}`, method, params, mcptest.Newer)))
	expect.OK(b, err)
	r.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Mcp-Protocol-Version": {mcptest.Newer}, "Mcp-Method": {method}, "Mcp-Name": {tool},
	}
	expect.OK(b, mcptest.Authorize(r, turn))
	return r
}

// BenchmarkToolCall compares a call of an HTTP tool, on SQLite, with the same request sent straight to its upstream.
func BenchmarkToolCall(b *testing.B) {
	a, upstream, _ := startAPI(b, apiActions, "")
	_, bound := turnOf(a, "")
	_, unbound := bearerTurn(a)
	for name, turn := range map[string]apitest.Holder{"DPoP": bound, "Bearer": unbound} {
		b.Run(name, func(b *testing.B) {
			var through, direct []time.Duration
			for b.Loop() {
				through = append(through, timed(b, message(b, a, turn, "tools/call", "get", `"name":"get","arguments":{"path":"a"},`), "GET /files/a"))
				r, err := http.NewRequest(http.MethodGet, upstream+"/files/a", nil)
				expect.OK(b, err)
				direct = append(direct, timed(b, r, "GET /files/a"))
			}
			b.ReportMetric(median(through)-median(direct), "added-p50-ms")
		})
	}
}

// BenchmarkListOf500Tools lists HTTP tools that each have two arguments, two free parts and a rule that narrows them.
func BenchmarkListOf500Tools(b *testing.B) {
	actions, policy := "actions:\n", `forbid (principal, action, resource) when { context.seen.contains("private") };`
	for n := range 500 {
		actions += fmt.Sprintf(`  - {name: t%03d, backend: api, labels: [private], args: [{name: repo, type: repo}, {name: n, type: int}],
     grant: {method: POST, path: "/repos/{repo}/issues/{n}", free: [body.text, query.notify]}}`+"\n", n)
		policy += fmt.Sprintf(`permit (principal, action == Action::"t%03d", resource) when { ["acme/api", "acme/web"].contains(context.args.repo) };`+"\n", n)
	}
	a, _, _ := startAPI(b, actions, policy)
	_, turn := turnOf(a, "")
	var times []time.Duration
	for b.Loop() {
		times = append(times, timed(b, message(b, a, turn, "tools/list", "", ""), `"name":"t499"`))
	}
	b.ReportMetric(median(times), "p50-ms")
}
