package bridge

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// slowIssuer takes 100 ms over a request. Its tool hang never ends, and ask pauses for a question until it is retried.
type slowIssuer struct{ retries chan struct{} }

func (slowIssuer) WatchTurns(context.Context, func()) {}

func (s slowIssuer) SendMCP(ctx context.Context, req Request, _ func(Notice)) (json.RawMessage, error) {
	if err := sleep.For(ctx, 100*time.Millisecond); err != nil {
		return nil, err
	}
	switch params := string(req.Params); {
	case req.Method == methodList:
		return []byte(`{"tools":[{"name":"hang"}]}`), nil
	case strings.Contains(params, "requestState"):
		s.retries <- struct{}{}
		return []byte(`{"isError":true,"content":[{"type":"text","text":"unanswered"}]}`), nil
	case strings.Contains(params, `"ask"`):
		return []byte(`{"requestState":"s","inputRequests":{"q":{"method":"elicitation/create","params":{"message":"colour?"}}}}`), nil
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

// olderClient has started a bridge, and sent initialize.
type olderClient struct {
	*testing.T
	slowIssuer
	in *io.PipeWriter
	// lines has the bridge's output, and is closed when it has returned.
	lines chan string
}

func withOlderClient(t *testing.T, test func(c *olderClient)) {
	synctest.Test(t, func(t *testing.T) {
		in, toBridge := io.Pipe()
		fromBridge, out := io.Pipe()
		c := &olderClient{t, slowIssuer{make(chan struct{}, 1)}, toBridge, make(chan string, 16)}
		go func() {
			_ = out.CloseWithError(Serve(t.Context(), Options{Source: c.slowIssuer, In: in, Out: out, Log: t.Logf}))
		}()
		go func() {
			defer close(c.lines)
			for lines := bufio.NewScanner(fromBridge); lines.Scan(); {
				c.lines <- lines.Text()
			}
		}()
		defer c.leave()
		c.send(`"id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{"elicitation":{}},"clientInfo":{"name":"c"}}`)
		c.want(`"id":0,"result"`)
		test(c)
	})
}

func (c *olderClient) send(members string) {
	_, err := fmt.Fprintf(c.in, "{\"jsonrpc\":\"2.0\",%s}\n", members)
	expect.OK(c, err)
}

// want skips to the next line that has the phrase.
func (c *olderClient) want(phrase string) {
	c.Helper()
	for late := time.After(time.Hour); ; {
		select {
		case line := <-c.lines:
			if strings.Contains(line, phrase) {
				return
			} else if line != "" {
				continue
			}
		case <-late:
		}
		c.Fatalf("no line has %s", phrase)
	}
}

// leave ends the bridge's input, and returns the rest of its output.
func (c *olderClient) leave() (rest string) {
	expect.OK(c, c.in.Close())
	for line := range c.lines {
		rest += line + "\n"
	}
	return rest
}

func TestTheEndOfInputLeavesNoRequestUnanswered(t *testing.T) {
	withOlderClient(t, func(c *olderClient) {
		start := time.Now()
		c.send(`"id":1,"method":"tools/list"`)
		c.send(`"id":2,"method":"tools/call","params":{"name":"hang"}`)
		if rest := c.leave(); !strings.Contains(rest, `"tools":[{"name":"hang"}]`) || !strings.Contains(rest, "(cancelled)") || time.Since(start) > time.Second {
			c.Errorf("after %v it had said: %s", time.Since(start), rest)
		}
	})
}

func TestACancelledCallGetsNoAnswer(t *testing.T) {
	withOlderClient(t, func(c *olderClient) {
		c.send(`"id":1,"method":"tools/call","params":{"name":"hang"}`)
		c.send(`"id":"1","method":"tools/call","params":{"name":"hang"}`)
		c.send(`"method":"notifications/cancelled","params":{"requestId":1}`)
		synctest.Wait()
		if rest := c.leave(); strings.Contains(rest, `"id":1`) || !strings.Contains(rest, `"id":"1"`) {
			c.Error(rest)
		}
	})
}

func TestARequestThatCannotBeDecodedIsAnsweredUnderItsID(t *testing.T) {
	withOlderClient(t, func(c *olderClient) {
		deep := strings.Repeat("[", 2000) + strings.Repeat("]", 2000)
		c.send(`"method":"tools/call","params":{"name":"hang","arguments":{"a":` + deep + `}},"id":7`)
		c.want(`"id":7,"error"`)
		c.send(`"result":` + deep + `,"id":7`) // This id is one of the bridge's own.
		c.want(`"id":null,"error"`)
	})
}

func TestACallDoesNotStayPausedAtAQuestionThatNobodyAnswers(t *testing.T) {
	const ask = `"id":1,"method":"tools/call","params":{"name":"ask"}`
	withOlderClient(t, func(c *olderClient) {
		c.send(ask)
		c.want("colour?")
		c.leave()
		if len(c.retries) == 0 {
			c.Error("the bridge ended, and the issuer was not told")
		}
	})
	withOlderClient(t, func(c *olderClient) {
		c.send(ask)
		c.want("colour?")
		start := time.Now()
		c.want("unanswered")
		if waited := time.Since(start).Truncate(time.Second); waited != 5*time.Minute {
			c.Errorf("it waited %v", waited)
		}
	})
}
