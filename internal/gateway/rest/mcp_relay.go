package rest

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

const (
	// A message up to these sizes is read whole, and a larger one passes as it comes. Only a list is large and needs editing.
	editedMessage = mcpwire.SmallMessage
	editedList    = 1 << 20
	// maxDeclined bounds the server's requests that are answered during one of the agent's.
	maxDeclined = 16

	noInput = "This route cannot ask the user or the model for input; call the tool through the issuer's POST /mcp."
)

// mcpExchange is one message of an agent to an MCP server, and the reply. It makes sure that the agent is offered only
// what the grant serves, and that each request gets an answer.
type mcpExchange struct {
	call *protocol.Call
	out  request
	// tools are those that the lease allows.
	tools    []string
	id       jsontext.Value
	method   string
	declined int
	// answered is set once the answer has passed, or may have.
	answered bool
}

// mcpSummary names an MCP request in the audit log.
func mcpSummary(summary string, out request) string {
	for _, name := range []string{"Mcp-Method", "Mcp-Name"} {
		if value := out.header.Get(name); value != "" {
			summary += " " + value
		}
	}
	return summary
}

// newMCPExchange takes a request that has been matched.
func (s *Scope) newMCPExchange(call *protocol.Call, out request) *mcpExchange {
	x := &mcpExchange{call: call, out: out, method: out.header.Get("Mcp-Method")}
	for _, e := range s.entries() {
		x.tools = append(x.tools, e.Tool)
	}
	for name, value := range members(out.body) {
		if name == "id" {
			x.id = value
		}
	}
	if x.method == "initialize" {
		// The agent's answers are not passed on, so the server must not count on any.
		x.out.body = withMember(out.body, []string{"params", "capabilities"}, jsontext.Value(`{}`))
	}
	return x
}

// edit changes a reply's body, before it is relayed.
func (x *mcpExchange) edit(reply *http.Response) {
	if x.id == nil || reply.StatusCode != http.StatusOK {
		return
	}
	editor := mcpwire.Editor{Edit: x.editMessage, Limit: editedMessage, DropIDs: true, PassLarge: x.markAnswered}
	if x.method == "tools/list" {
		editor.Limit = editedList
	}
	kind := reply.Header.Get("Content-Type")
	x.call.CutNotice = errorText(x.id, "The call was cut, as its lease ended or the server stopped answering; it may have taken effect.")
	if mcpwire.IsEventStream(kind) {
		x.call.CutNotice = slices.Concat([]byte("data: "), x.call.CutNotice, []byte("\n\n"))
	}
	reply.ContentLength = -1
	reply.Body = &mcpBody{Reader: editor.Body(reply.Body, kind), Closer: reply.Body, exchange: x}
}

// markAnswered notes that the agent has its answer, or the start of it, so that no other may follow.
func (x *mcpExchange) markAnswered() { x.answered, x.call.CutNotice = true, nil }

// mcpBody fails if the server ends its reply without the answer.
type mcpBody struct {
	io.Reader
	io.Closer
	exchange *mcpExchange
}

func (b *mcpBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if errors.Is(err, io.EOF) && !b.exchange.answered {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (x *mcpExchange) editMessage(text []byte) ([]byte, error) {
	var message struct {
		ID     jsontext.Value `json:"id"`
		Method string         `json:"method"`
		Result struct {
			Type  string           `json:"resultType"`
			Tools []jsontext.Value `json:"tools"`
		} `json:"result"`
	}
	_ = json.Unmarshal(text, &message) // A message that cannot be read is passed on as it is.
	switch {
	case message.Method != "" && message.ID != nil:
		return nil, x.decline(message.ID, message.Method)
	case message.Method != "":
		return oneLine(text), nil
	case message.Result.Type == "input_required":
		result, _ := encode(map[string]any{ // Constants always encode.
			"resultType": "complete", "isError": true, "content": []any{map[string]string{"type": "text", "text": noInput}},
		})
		text = withMember(text, []string{"result"}, result)
	case x.method == "initialize" || x.method == "server/discover":
		text = withMember(text, []string{"result", "capabilities"}, jsontext.Value(`{"tools":{}}`))
	case x.method == "tools/list":
		allowed := slices.DeleteFunc(message.Result.Tools, func(definition jsontext.Value) bool {
			var tool struct {
				Name string `json:"name"`
			}
			return json.Unmarshal(definition, &tool) != nil || !slices.Contains(x.tools, tool.Name)
		})
		tools, _ := encodeBody(allowed) // They have been read as JSON.
		text = withMember(text, []string{"result", "tools"}, tools)
		// The list is this lease's alone, so no shared cache may keep it.
		text = withMember(text, []string{"result", "cacheScope"}, jsontext.Value(`"private"`))
	}
	x.markAnswered()
	return oneLine(text), nil
}

// decline answers a request of the server in the agent's place, so that the tool can go on or fail.
func (x *mcpExchange) decline(id jsontext.Value, method string) error {
	x.declined++
	if x.declined > maxDeclined {
		return errors.New("the server asks too much")
	}
	answer := errorText(id, noInput)
	if method == "ping" {
		answer, _ = encodeBody(map[string]any{"jsonrpc": "2.0", "id": id, "result": struct{}{}}) // The id has been read as JSON.
	}
	header := x.out.header.Clone()
	header.Del("Mcp-Method")
	header.Del("Mcp-Name")
	reply, err := x.call.Send(protocol.Request{Method: http.MethodPost, Path: x.out.path, Query: x.out.query, Header: header, Body: answer})
	if err != nil {
		return err
	}
	_ = reply.Body.Close() // Only the status matters.
	if reply.StatusCode >= http.StatusMultipleChoices {
		return errors.New("the server did not take the answer")
	}
	return nil
}

func errorText(id jsontext.Value, message string) []byte {
	text, _ := encodeBody(map[string]any{ // The id has been read as JSON.
		"jsonrpc": "2.0", "id": id, "error": map[string]any{"code": jsonrpc.CodeInternalError, "message": message},
	})
	return text
}

// withMember replaces the member of an object that names lead to. If there is none, it returns the object as it is.
func withMember(text jsontext.Value, names []string, value jsontext.Value) jsontext.Value {
	if len(names) == 0 {
		return value
	}
	var all object
	if json.Unmarshal(text, &all) != nil || all[names[0]] == nil {
		return text
	}
	all[names[0]] = withMember(all[names[0]], names[1:], value)
	text, _ = encodeBody(all) // Its parts are valid JSON.
	return text
}

// oneLine puts spaces in the place of line breaks, which in JSON stand only between tokens.
func oneLine(text []byte) []byte {
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r"), nil), []byte("\n"), []byte(" "))
}
