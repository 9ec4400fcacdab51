package mcp_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/secret"
)

type object = apitest.Object

const notes = `backends:
  - {name: notes, type: scripted}
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
actions:
  - {name: note.read, backend: notes, description: Reads a note., args: [{name: note, type: string}], labels: [private]}
  - {name: note.send, backend: notes, args: [{name: to, type: string}]}
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}]}
`

// mirrored is the schema of a server that wants two arguments repeated in headers.
var mirrored = object{"type": "object", "properties": object{
	"region": object{"type": "string", "x-mcp-header": "Region"},
	"within": object{"type": "object", "properties": object{
		"zone": object{"type": "integer", "x-mcp-header": "Zone"}, "x-mcp-header": object{"type": "boolean"},
	}},
}}

// scripted is a backend whose tools do what their free part "do" says, so that tests can steer a call.
type scripted struct {
	// started gets the lease of each call that hangs, and stuck makes revocations fail.
	started chan string
	stuck   atomic.Bool
	runs    atomic.Int32
}

type scriptedDriver struct{ backend *scripted }

func (d *scriptedDriver) NewGrant() backends.Grant { return &scriptedGrant{} }

func (d *scriptedDriver) Open(context.Context, backends.Env) (backends.Backend, error) {
	return d.backend, nil
}

type scriptedGrant struct{}

func (*scriptedGrant) Compile(action *binding.Action) (used []string, _ error) {
	for _, arg := range action.Args {
		used = append(used, arg.Name)
	}
	return used, nil
}

func (*scriptedGrant) Render(args binding.Args) (json.RawMessage, error) { return json.Marshal(args) }

func (*scripted) Close() error { return nil }

func (*scripted) Issue(_ context.Context, req backends.Request) (backends.Credential, error) {
	fields := map[string]secret.Value{"token": secret.New(rand.Text())}
	return backends.Credential{Fields: fields, Handle: []byte(req.Lease), ValidUntil: req.ExpiresAt}, nil
}

func (b *scripted) Revoke(context.Context, backends.Revocation) (backends.How, error) {
	if b.stuck.Load() {
		return "", &backends.RetryError{At: time.Now().Add(time.Minute), Expected: true, Reason: "not yet"}
	}
	return backends.Verified, nil
}

func (*scripted) Describe(_ context.Context, _ string, actions []backends.Action) map[string]*sdk.Tool {
	tools := map[string]*sdk.Tool{}
	for _, action := range actions {
		if !strings.HasSuffix(action.Name, "hidden") {
			tools[action.Name] = &sdk.Tool{InputSchema: object{"type": "object", "additionalProperties": false, "properties": object{
				"do": object{"type": "string"}, "text": object{"type": "string"},
			}}}
		}
		if strings.HasSuffix(action.Name, "mirrored") {
			tools[action.Name] = &sdk.Tool{InputSchema: mirrored}
		}
	}
	return tools
}

func (b *scripted) Run(ctx context.Context, call tool.Call) (*sdk.CallToolResult, error) {
	b.runs.Add(1)
	var input struct{ Do string }
	if err := json.Unmarshal(call.Input, &input); err != nil {
		return nil, err
	}
	said := fmt.Sprintf("%s %s %s", call.Action.Name, call.Lease.Args, call.Input)
	for step := range strings.FieldsSeq(input.Do) {
		switch step {
		case "hang":
			b.started <- call.Lease.ID
			<-ctx.Done()
			return nil, ctx.Err()
		case "count":
			call.Progress(0, 2, "none")
			call.Progress(2, 2, "both")
		case "ask":
			answer, err := call.Elicit(ctx, &sdk.ElicitParams{Message: "Which colour?", RequestedSchema: object{
				"type": "object", "properties": object{"colour": object{"type": "string"}},
			}})
			if err != nil {
				return nil, err
			}
			said += fmt.Sprint(" ", answer.Action, ":", answer.Content["colour"])
		case "visit":
			answer, err := call.Elicit(ctx, &sdk.ElicitParams{Message: "Sign in.", URL: "https://notes.example.com/sign-in"})
			if err != nil {
				return nil, err
			}
			said += " visit:" + answer.Action
		case "flood":
			said += strings.Repeat("x", 22<<20)
		case "fail":
			return nil, errors.New("for the operator only")
		case "panic":
			panic("for the operator only")
		}
	}
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: said}}}, nil
}

func scriptedOptions(opts servertest.Options) (servertest.Options, *scripted) {
	b := &scripted{started: make(chan string, 8)}
	if opts.YAML == "" {
		opts.YAML = notes
	}
	opts.Drivers = map[string]func() backends.Driver{"scripted": func() backends.Driver { return &scriptedDriver{b} }}
	return opts, b
}

func start(t testing.TB, opts servertest.Options) (*apitest.API, *scripted) {
	opts, b := scriptedOptions(opts)
	return apitest.Start(t, opts), b
}

// turnOf opens a session and its first turn, whose intent is JSON, or "" for none.
func turnOf(a *apitest.API, intent string) (session, turn apitest.Holder) {
	session = a.OpenSession(nil)
	if intent == "" {
		return session, a.OpenTurn(session, nil)
	}
	return session, a.OpenTurn(session, `{"intent":`+intent+`}`)
}

// bearerTurn is turnOf for an agent that has no key.
func bearerTurn(a *apitest.API) (session, turn apitest.Holder) {
	session = a.Do(apitest.Holder{}, http.MethodPost, "/v1/sessions", a.SessionBody(object{"agent_token": a.JWT("open:editor")})).Session(nil)
	return session, a.OpenTurn(session, nil)
}

// records returns a session's audit records of one event.
func records(t testing.TB, a *apitest.API, session string, event audit.Event) (found []audit.Record) {
	t.Helper()
	var page struct{ Records []audit.Record }
	reply := a.Do(a.Root(), http.MethodGet, "/v1/admin/audit?session="+session+"&event="+string(event), nil).Want(http.StatusOK)
	expect.OK(t, json.Unmarshal(reply.Body, &page))
	return page.Records
}
