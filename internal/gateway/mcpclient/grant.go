package mcpclient

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Grant allows calls of one pinned tool.
type Grant struct {
	Name      string         `yaml:"name" doc:"The server's name for the tool."`
	Arguments map[string]any `yaml:"arguments" doc:"The tool's arguments that are bound, with {placeholders} for the action's."`
	Free      *[]string      `yaml:"free" doc:"The tool's arguments that the agent chooses; by default all the others that its pin names."`

	action *binding.Action
	bound  rest.Arguments
	// loaded is when the config was read, and the policy with it.
	loaded time.Time
	// resolved caches the result of resolve for the latest pins.
	resolved atomic.Pointer[pinnedGrant]
}

// Scope is what one lease allows. It is a protocol.Scope.
type Scope struct {
	Name      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments"`
}

// Serve implements protocol.Scope. The agent never speaks to such a server itself.
func (*Scope) Serve(call *protocol.Call) error {
	return call.Outside(errors.New("it is a tool, which the issuer calls itself at POST /mcp"))
}

// Compile checks the grant once, and returns the arguments that narrow it.
func (g *Grant) Compile(action *binding.Action) (used []string, err error) {
	if g.Name == "" {
		return nil, setting.Errorf("name", "is missing; write the server's name for the tool")
	}
	g.action, g.loaded = action, time.Now()
	for _, name := range *cmp.Or(g.Free, &[]string{}) {
		if g.resemblesBound(name) {
			return nil, setting.Errorf("free", "%.80q could be taken for an argument that is bound; remove it", name)
		}
	}
	g.bound, used, err = rest.CompileArguments(g.Arguments, action)
	return used, err
}

// resemblesBound reports whether a server could take name for a bound argument, or a client for one of the action's.
func (g *Grant) resemblesBound(name string) bool {
	return g.action.Arg(name) != nil || len(g.Arguments) > 0 && rest.MayAlias(name, g.Arguments)
}

// Render fills in the arguments.
func (g *Grant) Render(args binding.Args) (*Scope, error) {
	arguments, err := g.bound.Render(args)
	return &Scope{Name: g.Name, Arguments: arguments}, err
}

// pinnedGrant is a grant combined with its tool's pin.
type pinnedGrant struct {
	from *pinned
	// Either tool or fault is set.
	tool  *mcp.Tool
	fault error
	// free is the arguments that the agent chooses. It is nil if nothing is bound, so that any may be sent.
	free map[string]any
}

// resolve combines the grant with the pins.
func (g *Grant) resolve(p *pinned) *pinnedGrant {
	o := g.resolved.Load()
	if o == nil || o.from != p {
		o = &pinnedGrant{from: p}
		// A policy that was loaded while the tool was read-only may let it run without approval.
		if g.loaded.Before(p.stoppedReadOnlyAt[g.Name]) {
			o.fault = errNoLongerReadOnly
		} else {
			o.tool, o.free, o.fault = g.describe(p.set[g.Name])
		}
		g.resolved.Store(o)
	}
	return o
}

// describe returns what the model sees of a pinned definition. It leaves out the icons and _meta, which point to things
// that are not pinned.
func (g *Grant) describe(definition jsontext.Value) (_ *mcp.Tool, free map[string]any, _ error) {
	if definition == nil {
		return nil, nil, errNotPinned
	}
	var pin mcp.Tool
	err := json.Unmarshal(definition, &pin)
	schema, _ := pin.InputSchema.(map[string]any)
	if err != nil || schema == nil {
		return nil, nil, errors.New("its definition has no input schema, or does not follow the protocol")
	}
	properties, _ := schema["properties"].(map[string]any)
	for _, name := range slices.AppendSeq(slices.Clone(*cmp.Or(g.Free, &[]string{})), maps.Keys(g.Arguments)) {
		// A mistyped name would leave the real argument free.
		if properties[name] == nil {
			return nil, nil, fmt.Errorf("it has no argument %.80q; %s", name, setting.Suggest(name, slices.Sorted(maps.Keys(properties))))
		}
	}
	if len(g.Arguments)+len(g.action.Args) > 0 || g.Free != nil {
		free = map[string]any{}
		for name, property := range properties {
			if !g.resemblesBound(name) && (g.Free == nil || slices.Contains(*g.Free, name)) {
				free[name] = property
			}
		}
		if schema, err = g.narrow(schema, free); err != nil {
			return nil, nil, err
		}
	}
	schema["type"] = "object"
	return &mcp.Tool{
		Title: pin.Title, Description: cmp.Or(g.action.Description, pin.Description), Annotations: pin.Annotations,
		InputSchema: schema, OutputSchema: pin.OutputSchema,
	}, free, nil
}

// narrow returns a schema for the free arguments alone. Conditions on the whole object are left to the server.
func (g *Grant) narrow(schema, free map[string]any) (map[string]any, error) {
	required, _ := schema["required"].([]any)
	stillRequired := []any{}
	for _, item := range required {
		name, _ := item.(string)
		switch _, isBound := g.Arguments[name]; {
		case free[name] != nil:
			stillRequired = append(stillRequired, name)
		case !isBound:
			return nil, fmt.Errorf("it requires the argument %.80q, which is neither bound nor free; bind it", name)
		}
	}
	narrowed := map[string]any{"properties": free, "required": stillRequired, "additionalProperties": false}
	for _, key := range []string{"$schema", "$defs", "definitions"} {
		if schema[key] != nil {
			narrowed[key] = schema[key]
		}
	}
	return narrowed, nil
}

// join returns the tool's arguments: the bound ones, and those of input, all of which must be free.
func (o *pinnedGrant) join(bound, input jsontext.Value) (jsontext.Value, error) {
	var all map[string]jsontext.Value
	if json.Unmarshal(input, &all) != nil || all == nil {
		return nil, errors.New("the input must be an object that names no member twice")
	}
	for name := range all {
		if o.free != nil && o.free[name] == nil {
			return nil, fmt.Errorf("%+.40q is not an argument that you may choose; those are %.300q", name, slices.Sorted(maps.Keys(o.free)))
		}
	}
	if err := json.Unmarshal(bound, &all); err != nil {
		return nil, err
	}
	return json.Marshal(all, json.Deterministic(true))
}
