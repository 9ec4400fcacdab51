package policy

import (
	"time"

	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/schema/resolved"

	"github.com/jitissuer/jit-issuer/binding"
)

const (
	principalType types.EntityType = "Principal"
	groupType     types.EntityType = "Group"
	agentType     types.EntityType = "Agent"
	backendType   types.EntityType = "Backend"
	actionType    types.EntityType = "Action"
)

func uid(t types.EntityType, id string) types.EntityUID {
	return types.NewEntityUID(t, types.String(id))
}

func schemaOf(catalogue binding.Catalogue, claims ...binding.Arg) *resolved.Schema {
	schema := &resolved.Schema{
		Entities: map[types.EntityType]resolved.Entity{
			principalType: {Name: principalType, ParentTypes: []types.EntityType{groupType}, Shape: claimsType(claims)},
			groupType:     {Name: groupType},
			agentType:     {Name: agentType},
			backendType:   {Name: backendType},
		},
		Actions: map[types.EntityUID]resolved.Action{},
	}
	for name, action := range catalogue {
		schema.Actions[uid(actionType, name)] = resolved.Action{
			Entity: types.Entity{UID: uid(actionType, name)},
			AppliesTo: &resolved.AppliesTo{
				Principals: []types.EntityType{principalType},
				Resources:  []types.EntityType{backendType},
				Context:    contextType(action.Args),
			},
		}
	}
	return schema
}

// contextType describes what contextOf builds.
func contextType(args []binding.Arg) resolved.RecordType {
	argTypes := resolved.RecordType{}
	for _, arg := range args {
		argTypes[types.String(arg.Name)] = resolved.Attribute{Type: argType(arg)}
	}
	return resolved.RecordType{
		"agent":   {Type: resolved.EntityType(agentType)},
		"args":    {Type: argTypes},
		"turn":    {Type: resolved.LongType{}},
		"seen":    {Type: resolved.SetType{Element: resolved.StringType{}}},
		"time":    {Type: resolved.ExtensionType("datetime")},
		"hour":    {Type: resolved.LongType{}},
		"weekday": {Type: resolved.LongType{}},
	}
}

func argType(arg binding.Arg) resolved.IsType {
	var t resolved.IsType = resolved.StringType{}
	switch arg.Type {
	case binding.Int:
		t = resolved.LongType{}
	case binding.Bool:
		t = resolved.BoolType{}
	}
	if arg.List {
		return resolved.SetType{Element: t}
	}
	return t
}

// contextOf builds the context from typed values, never from a caller's JSON,
// in which Cedar would read {"__entity": ...} as a reference.
func contextOf(req Request, args types.RecordMap) types.Record {
	seen := make([]types.Value, len(req.Seen))
	for i, label := range req.Seen {
		seen[i] = types.String(label)
	}
	now := req.Time.UTC()
	weekday := now.Weekday()
	if weekday == time.Sunday {
		weekday = 7 // As in ISO 8601, so that the weekend is one range.
	}
	return types.NewRecord(types.RecordMap{
		"agent":   uid(agentType, agentInPolicy(req.Principal, req.Agent)),
		"args":    types.NewRecord(args),
		"turn":    types.Long(req.Turn),
		"seen":    types.NewSet(seen...),
		"time":    types.NewDatetime(now),
		"hour":    types.Long(now.Hour()),
		"weekday": types.Long(weekday),
	})
}

// argValue converts a canonical value, and returns nil if it is not of the
// argument's type: to Cedar, "5" == 5 is not an error but false.
func argValue(t binding.ArgType, list bool, value any) types.Value {
	if list {
		items, ok := value.([]any)
		set := make([]types.Value, len(items))
		for i := 0; ok && i < len(items); i++ {
			set[i] = argValue(t, false, items[i])
			ok = set[i] != nil
		}
		if !ok {
			return nil
		}
		return types.NewSet(set...)
	}
	switch v := value.(type) {
	case int64:
		if t == binding.Int {
			return types.Long(v)
		}
	case bool:
		if t == binding.Bool {
			return types.Boolean(v)
		}
	case string:
		if t != binding.Int && t != binding.Bool {
			return types.String(v)
		}
	}
	return nil
}

// plainValue is the reverse of argValue for a value that is not a list. It returns nil for a type that no argument has.
func plainValue(value types.Value) any {
	switch v := value.(type) {
	case types.String:
		return string(v)
	case types.Long:
		return int64(v)
	case types.Boolean:
		return bool(v)
	}
	return nil
}
