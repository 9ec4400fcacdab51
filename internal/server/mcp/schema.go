package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/binding"
)

// freeParts is the schema of what an action's grant leaves to the caller.
type freeParts struct {
	schema, properties map[string]any
	action             *binding.Action
}

func freePartsOf(action *binding.Action, described *sdk.Tool) freeParts {
	schema, _ := described.InputSchema.(map[string]any)
	properties, _ := schema["properties"].(map[string]any)
	return freeParts{schema, properties, action}
}

// shown returns the name by which the client knows a free part. One that is named like an argument gets another.
func (f freeParts) shown(part string) string {
	name := part
	for f.action.Arg(name) != nil || name != part && f.properties[name] != nil {
		name = "input_" + name
	}
	return name
}

func (f freeParts) required() (parts []string) {
	switch listed := f.schema["required"].(type) {
	case []string:
		return listed
	case []any:
		for _, part := range listed {
			parts = append(parts, fmt.Sprint(part))
		}
	}
	return parts
}

// toolOf joins an action's arguments, narrowed to the choices, and its free parts.
func toolOf(name string, action *binding.Action, described *sdk.Tool, choices map[string][]any) *sdk.Tool {
	own, free := action.Schema(), freePartsOf(action, described)
	properties, required := own["properties"].(map[string]any), own["required"].([]string)
	for arg, values := range choices {
		// A reload may have changed the arguments since the choices were made.
		if schema, exists := properties[arg].(map[string]any); exists {
			narrow(schema, values)
		}
	}
	for part, schema := range free.properties {
		properties[free.shown(part)] = withoutHeaderMarks(schema)
	}
	for _, part := range free.required() {
		required = append(required, free.shown(part))
	}
	schema := map[string]any{}
	maps.Copy(schema, free.schema)
	schema["type"], schema["properties"], schema["required"] = "object", properties, required
	tool := *described
	tool.Name, tool.Description, tool.InputSchema = name, cmp.Or(described.Description, action.Description, action.Name), schema
	return &tool
}

// withoutHeaderMarks copies a property's schema without x-mcp-header, which would have a client repeat the value in a
// header. Only the body is decided, and proxies log headers.
func withoutHeaderMarks(property any) any {
	schema, isObject := property.(map[string]any)
	if !isObject {
		return property
	}
	schema = maps.Clone(schema)
	delete(schema, "x-mcp-header")
	if inner, nests := schema["properties"].(map[string]any); nests {
		inner = maps.Clone(inner)
		for name, property := range inner {
			inner[name] = withoutHeaderMarks(property)
		}
		schema["properties"] = inner
	}
	return schema
}

// narrow limits an argument's schema, or that of its items, to the values.
func narrow(schema map[string]any, values []any) {
	if items, isList := schema["items"].(map[string]any); isList {
		schema = items
	}
	maps.DeleteFunc(schema, func(keyword string, _ any) bool { return keyword != "type" && keyword != "description" })
	schema["enum"] = values
}

// split divides what a client sent into the action's arguments and the free input. The input is encoded again, with its
// members in order, so that the same call has the same text. Numbers stay as they were written.
func (f freeParts) split(sent []byte) (args binding.Args, input jsontext.Value, err error) {
	var members map[string]jsontext.Value
	if len(sent) > 0 && json.Unmarshal(sent, &members) != nil {
		return nil, nil, errors.New("the arguments must be a JSON object, in valid UTF-8")
	}
	parts := make(map[string]string, len(f.properties))
	for part := range f.properties {
		parts[f.shown(part)] = part
	}
	bound, free := map[string]jsontext.Value{}, map[string]jsontext.Value{}
	for name, value := range members {
		part, declared := parts[name]
		likeArg := slices.ContainsFunc(f.action.Args, func(arg binding.Arg) bool { return strings.EqualFold(arg.Name, name) })
		switch {
		case f.action.Arg(name) != nil:
			bound[name] = value
		case declared:
			free[part] = value
		case likeArg || f.schema["additionalProperties"] == false:
			takes := slices.Concat(f.action.Schema()["required"].([]string), slices.Sorted(maps.Keys(parts)))
			return nil, nil, fmt.Errorf("it has no argument %.80q; it takes [%.400s]", name, strings.Join(takes, ", "))
		default:
			free[name] = value
		}
	}
	for _, part := range f.required() {
		if free[part] == nil {
			return nil, nil, fmt.Errorf("it needs the argument %.80s", f.shown(part))
		}
	}
	text, err := json.Marshal(bound)
	if err = cmp.Or(err, args.UnmarshalJSON(text)); err != nil {
		return nil, nil, err
	}
	input, err = json.Marshal(free)
	return args, input, cmp.Or(err, input.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false)))
}
