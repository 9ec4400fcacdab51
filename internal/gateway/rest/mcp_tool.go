package rest

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// argumentsAt is where a tools/call has the tool's arguments.
const argumentsAt = "body.params.arguments"

// Arguments is an object of a tool's bound arguments, with placeholders for an action's.
type Arguments struct{ value any }

// CompileArguments checks the placeholders as those of a body, and returns the action's arguments that they use.
func CompileArguments(members map[string]any, action *binding.Action) (_ Arguments, used []string, err error) {
	g := Request{action: action}
	value, err := g.compileValue("arguments", members)
	return Arguments{value}, g.used, err
}

// Render fills in the action's arguments.
func (a Arguments) Render(args binding.Args) (jsontext.Value, error) {
	value, err := mapLeaves("arguments", a.value, func(_ string, leaf any) (any, error) { return renderLeaf(leaf, args) })
	if err != nil {
		return nil, err
	}
	return encode(value)
}

// MayAlias reports whether a server could take name for one of the bound members, or for a part of one.
func MayAlias(name string, bound map[string]any) bool { return mayAliasDotted(name, bound) }

// MCPInput returns the schema of what the grant leaves free in its MCP tool's arguments. It is nil unless the grant is
// one request, for a tool. None of it comes from the server, so it needs no pin.
func (g *Grant) MCPInput() map[string]any {
	if all := g.All(); len(all) == 1 {
		return all[0].input
	}
	return nil
}

// inputOf returns the schema for free members, given by their dotted names. An object has only its free members.
func inputOf(names []string) map[string]any {
	properties := map[string]any{}
	for _, name := range names {
		if first, _, isNested := strings.Cut(name, "."); isNested {
			properties[first] = inputOf(namesBelow(first, names))
		} else {
			properties[name] = map[string]any{}
		}
	}
	return map[string]any{"type": "object", "properties": properties, "additionalProperties": false}
}

// ToolCall is a call that the issuer makes itself.
type ToolCall struct {
	Tool      string
	Arguments jsontext.Value
	// Endpoint has the path, the query and the fixed headers.
	Endpoint protocol.Request
	Quotas   []protocol.Quota
}

// HasTool reports whether the scope is one request, for an MCP tool.
func (s *Scope) HasTool() bool { return len(s.entries()) == 1 && s.entries()[0].Tool != "" }

// MatchTool returns the call that the scope allows for an input that follows MCPInput.
func (s *Scope) MatchTool(input jsontext.Value) (call ToolCall, err error) {
	if !s.HasTool() {
		return call, errors.New("it is not for a tool")
	}
	r := s.entries()[0]
	var body struct {
		Params struct {
			Arguments jsontext.Value `json:"arguments"`
		} `json:"params"`
	}
	call.Tool = r.Tool
	if json.Unmarshal(r.Body, &body) != nil || checkSyntax(input) != nil || repeatsMember(input) {
		return call, errNotJSON
	}
	bound := body.Params.Arguments
	if call.Arguments, err = r.matchValue(argumentsAt, bound, withBound(bound, input)); err != nil {
		return call, err
	}
	query := map[string][]string{}
	for name, values := range r.Query {
		query[name] = values[:1]
	}
	call.Endpoint = protocol.Request{Path: encodePath(r.Paths[0]), Query: encodeQuery(query), Header: http.Header{}}
	for name, value := range r.Headers {
		call.Endpoint.Header.Set(name, value)
	}
	call.Quotas = []protocol.Quota{{MaxUses: r.MaxUses}}
	return call, nil
}

// withBound adds to input whatever of bound it leaves out. The result has yet to be matched. In input, an object stands
// for a bound list whose items have free members, with their indexes as names.
func withBound(bound, input jsontext.Value) jsontext.Value {
	var given, fixed object
	var items []jsontext.Value
	if input == nil {
		return bound
	}
	var joined any
	switch {
	case input.Kind() != '{' || json.Unmarshal(input, &given) != nil:
		return input
	case bound.Kind() == '{' && json.Unmarshal(bound, &fixed) == nil:
		for name, value := range fixed {
			given[name] = withBound(value, given[name])
		}
		joined = given
	case bound.Kind() == '[' && json.Unmarshal(bound, &items) == nil:
		for i := range items {
			items[i] = withBound(items[i], given[strconv.Itoa(i)])
		}
		joined = items
	default:
		return input
	}
	text, _ := encodeBody(joined) // Its parts are valid JSON.
	return text
}
