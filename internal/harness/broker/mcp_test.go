package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
	"github.com/jitissuer/jit-issuer/tokens"
)

// toolRun is a broker whose tools echo, hang and ask need a yes. A command keeps its turn open.
type toolRun struct {
	*testing.T
	Client
	broker    *Broker
	site      *servertest.Site
	server    *toolserver.Server
	command   *client.Lease
	questions chan terminal.Question
	answers   chan terminal.Answer
}

func startToolRun(t *testing.T) *toolRun {
	r := &toolRun{T: t, Client: Client{Dir: t.TempDir()}, server: toolserver.StartHTTP(t, false),
		questions: make(chan terminal.Question, 8), answers: make(chan terminal.Answer, 1)}
	yaml := fmt.Sprintf("  - {name: t, type: gateway, upstream: %q, secret_file: key}\nactions:\n", r.server.URL)
	scope := client.Limits{{Type: "contacts.read"}}
	for _, name := range []string{"echo", "hang", "ask"} {
		yaml += fmt.Sprintf("  - {name: t.%s, backend: t, grant: {path: /mcp, mcp: {tool: %[1]s}, free: [body.params.arguments.text]}}\n", name)
		scope = append(scope, client.Limits{{Type: "t." + name, Ask: true}}...)
	}
	r.site = servertest.Start(t, servertest.Options{
		YAML: strings.Replace(servertest.Mail, "actions:\n", yaml, 1), Files: map[string]string{"key": toolserver.Secret},
	})
	key, err := tokens.NewKey()
	expect.OK(t, err)
	r.broker = &Broker{Scope: scope, MCP: bridge.Endpoint{URL: r.site.URL, Key: key, Transport: http.DefaultTransport}}
	r.broker.Ask = func(ctx context.Context, q terminal.Question) (terminal.Answer, error) {
		r.questions <- q
		select {
		case answer := <-r.answers:
			return answer, nil
		case <-ctx.Done():
			return terminal.No, ctx.Err()
		}
	}
	issuer, err := client.New(client.Config{URL: r.site.URL, Key: key})
	expect.OK(t, err)
	session, err := issuer.ResumeSession(r.site.Session(t, client.SessionOptions{Holder: key.Thumbprint(), Scope: scope}).Token)
	expect.OK(t, err)
	stop, err := r.broker.Start(t.Context(), session, r.Dir)
	expect.OK(t, err)
	t.Cleanup(stop)
	var release Release
	r.command, release, err = r.Acquire(t.Context(), Call{Action: "contacts.read"})
	expect.OK(t, err)
	t.Cleanup(func() { _, _ = release() })
	return r
}

// call returns the result's JSON, or else the error's text. more is further members of the params.
func (r *toolRun) call(ctx context.Context, tool, text, more string) string {
	params := fmt.Sprintf(`{"name":%q,"arguments":{"text":%q},%s"_meta":{"progressToken":1,%q:%q,%q:{"elicitation":{}}}}`,
		tool, text, more, sdk.MetaKeyProtocolVersion, mcptest.Newer, sdk.MetaKeyClientCapabilities)
	result, err := r.SendMCP(ctx, bridge.Request{Method: bridge.MethodCall, Params: json.RawMessage(params)}, func(bridge.Notice) {})
	if err != nil {
		return client.Reason(err) + ": " + err.Error()
	}
	return string(result)
}

// want requires a call to come to a phrase after so many questions, to which the answer is given.
func (r *toolRun) want(answer terminal.Answer, questions int, tool, text, phrase string) string {
	r.Helper()
	if questions > 0 {
		r.answers <- answer
	}
	got := r.call(r.Context(), tool, text, "")
	if !strings.Contains(got, phrase) || len(r.questions) != questions {
		r.Fatalf("%s of %s gave %s after %d questions", tool, text, got, len(r.questions))
	}
	for range questions {
		if q := <-r.questions; !strings.Contains(q.Input, text) {
			r.Errorf("the question is %+v", q)
		}
	}
	return got
}

func TestAYesForAToolCoversItsInputUntilTheAnswerEnds(t *testing.T) {
	r := startToolRun(t)
	r.want(terminal.No, 1, "t_echo", "one", "approval_denied")
	r.want(terminal.Once, 1, "t_echo", "one", `"state":"ended"`)
	r.want(terminal.ForTurn, 1, "t_echo", "one", `"state":"ended"`)
	r.want(terminal.No, 0, "t_echo", "one", `"state":"ended"`)
	r.want(terminal.No, 1, "t_echo", "other", "approval_denied")
	expect.OK(t, r.Stop(t.Context()))
	r.want(terminal.No, 1, "t_echo", "one", "approval_denied")

	t.Log("A call that runs on a yes is stopped with it.")
	r.answers <- terminal.Once
	done := make(chan string)
	go func() { done <- r.call(t.Context(), "t_hang", "", "") }()
	<-r.server.Hanging
	<-r.questions
	expect.OK(t, r.Stop(t.Context()))
	<-r.server.Cancelled
	if got := <-done; !strings.HasPrefix(got, "turn_ended") || !r.site.Active(t, r.command.Token) || r.server.Calls.Load() != 3 {
		t.Errorf("got %s, and %d calls of echo", got, r.server.Calls.Load())
	}

	t.Log("A question goes with its caller.")
	ctx, cancel := context.WithCancel(t.Context())
	go func() { done <- r.call(ctx, "t_echo", "late", "") }()
	<-r.questions
	cancel()
	<-done
	mcptest.Eventually(t, "no question waits", func() bool {
		questions, err := r.broker.Session().Questions(t.Context(), 0)
		return err == nil && len(questions) == 0
	})
}

func TestACallThatPausesOnAYesEndsWithTheAnswer(t *testing.T) {
	r := startToolRun(t)
	pause := func() (retry string) {
		var interim struct{ RequestState string }
		expect.OK(t, json.Unmarshal([]byte(r.want(terminal.Once, 1, "t_ask", "colour", "input_required")), &interim))
		return fmt.Sprintf(`"requestState":%q,"inputResponses":{"question":{"action":"accept","content":{"answer":"green"}}},`, interim.RequestState)
	}
	got := r.call(t.Context(), "t_ask", "colour", pause())
	expect.OK(t, r.Stop(t.Context()))
	if !strings.Contains(got, "accept green") || !r.site.Active(t, r.command.Token) {
		t.Errorf("got %s", got)
	}
	retry := pause()
	r.call(t.Context(), "t_ask", "another input", retry) // A retry that misses its call leaves it paused.
	expect.OK(t, r.Stop(t.Context()))
	if got := r.call(t.Context(), "t_ask", "colour", retry); !strings.Contains(got, "another call, turn or session") {
		t.Errorf("got %s", got)
	}
}

func TestTheBrokerPassesOnOnlyListsAndCalls(t *testing.T) {
	r := startToolRun(t)
	for _, step := range [][3]string{
		{"initialize", `{}`, "only tools"},
		{bridge.MethodCall, `{"name":"t_echo","name":"t_hang"}`, "twice"},
		{bridge.MethodCall, `"` + strings.Repeat("x", maxMCPBytes) + `"`, "too large"},
	} {
		_, err := r.SendMCP(t.Context(), bridge.Request{Method: step[0], Params: json.RawMessage(step[1])}, nil)
		if err == nil || !strings.Contains(err.Error(), step[2]) {
			t.Errorf("%s: %v", step[0], err)
		}
	}
}
