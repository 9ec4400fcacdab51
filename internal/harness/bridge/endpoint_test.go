package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
)

// faultyIssuer answers with a status, sends a notice every 5 s for a while, and then sends last or falls silent.
type faultyIssuer struct {
	status, notices int
	last            string
	requests        int
}

func (f *faultyIssuer) RoundTrip(r *http.Request) (*http.Response, error) {
	f.requests++
	body, reply := io.Pipe()
	context.AfterFunc(r.Context(), func() { _ = reply.CloseWithError(r.Context().Err()) })
	go func() {
		for range f.notices {
			_ = sleep.For(r.Context(), 5*time.Second)
			_, _ = fmt.Fprint(reply, `data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":1}}`+"\n\n")
		}
		if f.last != "" {
			_, _ = fmt.Fprint(reply, f.last+"\n\n")
			_ = reply.Close()
		}
	}()
	header := http.Header{"Content-Type": {"text/event-stream"}, "Location": {"http://127.0.0.1:2/mcp"}}
	return &http.Response{StatusCode: f.status, Status: http.StatusText(f.status), Header: header, Body: body}, nil
}

func TestEveryFaultOfTheIssuerEndsInAnAnswer(t *testing.T) {
	for _, c := range []struct {
		name   string
		issuer faultyIssuer
		after  time.Duration
		want   string
	}{
		{"a long call", faultyIssuer{status: 200, notices: 120, last: `data: {"jsonrpc":"2.0","id":"1","result":{}}`}, 10 * time.Minute, ""},
		{"silence", faultyIssuer{status: 200, notices: 2}, 70 * time.Second, "said nothing"},
		{"a reply that breaks off", faultyIssuer{status: 200, last: ": working"}, 0, "may have taken effect"},
		{"an earlier release", faultyIssuer{status: 404, last: `{"reason":"not_found"}`}, 0, "not as an issuer with MCP"},
		{"a redirect", faultyIssuer{status: 307, last: "moved"}, 0, "Temporary Redirect"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, endpoint := time.Now(), Endpoint{URL: "http://127.0.0.1:1", Transport: &c.issuer}
				_, err := endpoint.Send(t.Context(), secret.New("token"), Request{MethodCall, []byte(`{"name":"x"}`)}, func(Notice) {})
				if c.want == "" && err != nil || c.want != "" && (!errors.Is(err, client.ErrUnreachable) || !strings.Contains(err.Error(), c.want)) {
					t.Errorf("got %v, want %q", err, c.want)
				}
				if took := time.Since(start); took != c.after || c.issuer.requests != 1 {
					t.Errorf("it took %v and %d requests", took, c.issuer.requests)
				}
			})
		})
	}
}
