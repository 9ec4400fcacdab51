package harness_test

import (
	"slices"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	mcpAlone    = "issuer mcp -c $SITE/issuer.yaml --principal-token-file $SITE/principal --agent-token-file $SITE/agent"
	mcpUnderRun = "$RUN --scope page.one -- issuer mcp"
)

func reportMedian(b *testing.B, times []time.Duration, unit string) {
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, unit)
}

// BenchmarkMCPCall reports a call's median time at POST /mcp, and what the bridge adds to it.
func BenchmarkMCPCall(b *testing.B) {
	site := pagesSite(b)
	site.Start(b)
	key, err := tokens.NewKey()
	expect.OK(b, err)
	turn, err := site.Session(b, client.SessionOptions{}).OpenTurn(b.Context(), client.TurnOptions{Holder: key.Thumbprint()})
	expect.OK(b, err)
	direct := mcptest.Connect(b, site.URL, apitest.Holder{Token: turn.Token.Reveal(), Key: key}, mcptest.Newer, nil)
	u, _ := newUser(b, site).withTurn(nil)
	const noTurn = "env -u ISSUER_TURN_TOKEN_FILE -u ISSUER_KEY_FILE -u ISSUER_URL "
	for name, script := range map[string]string{"harness": "issuer mcp", "alone": noTurn + mcpAlone, "run": noTurn + mcpUnderRun} {
		b.Run(name, func(b *testing.B) {
			e := startEditor(b, mcptest.Newer, u.command("exec "+script))
			timed := func(session *sdk.ClientSession) time.Duration {
				start := time.Now()
				if result, err := session.CallTool(b.Context(), &sdk.CallToolParams{Name: "page_one"}); err != nil || result.IsError {
					b.Fatalf("got %+v, %v", result, err)
				}
				return time.Since(start)
			}
			var base, added []time.Duration
			for b.Loop() {
				plain := timed(direct.ClientSession)
				base, added = append(base, plain), append(added, timed(e.ClientSession)-plain)
				time.Sleep(5 * time.Millisecond) // To stay within an agent's rate.
			}
			reportMedian(b, base, "ms-direct")
			reportMedian(b, added, "ms-added")
		})
	}
}

// BenchmarkMCPStart reports the median time from a client's start of the server to its first list.
func BenchmarkMCPStart(b *testing.B) {
	site := pagesSite(b)
	measure := func(name string, u *user, script string) {
		b.Run(name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				start := time.Now()
				e := startEditor(b, mcptest.Newer, u.command("exec "+script))
				wantIn(b, e.names(), "page_one")
				times = append(times, time.Since(start))
				expect.OK(b, e.Close())
			}
			reportMedian(b, times, "ms-to-list")
		})
	}
	measure("embedding", newUser(b, site), mcpAlone)
	site.Start(b)
	measure("sharing", newUser(b, site), mcpAlone)
	u, _ := newUser(b, site).withTurn(nil)
	measure("harness", u, "issuer mcp")
}
