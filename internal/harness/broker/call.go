package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jitissuer/jit-issuer/client"
)

// Call is a call as a command line or the tool map writes it: every value is text,
// and a list has several.
type Call struct {
	Action string
	Args   map[string][]string
	ID     string
	TTL    time.Duration
	// Command is what the caller says it will run with the credential.
	Command []string

	// text and toolCallID are what the broker makes of Command, for the audit log.
	text, toolCallID string
}

// key is the same for calls of one action with the same arguments.
func (c Call) key() string { return fmt.Sprintf("%q %q", c.Action, c.Args) }

// Ambiguous reports whether some value may be meant as a number or a boolean.
func (c Call) Ambiguous() bool {
	for _, texts := range c.Args {
		for _, text := range texts {
			if _, isText := typeValue(text, "").(string); !isText {
				return true
			}
		}
	}
	return false
}

// Typed converts each argument from text to the type in the action's schema. If actions lacks the action or the
// argument, it guesses from the text, and leaves it to the issuer to say what is wrong with the call.
func (c Call) Typed(actions []client.Action) client.Call { return c.typed(actions, "") }

// typed is Typed, except that an argument with no schema gets the JSON type defaultType, if that is not "".
func (c Call) typed(actions []client.Action, defaultType string) client.Call {
	var properties map[string]any
	for _, action := range actions {
		if action.Name == c.Action {
			properties, _ = action.Schema["properties"].(map[string]any)
		}
	}
	args := client.Args{}
	for name, texts := range c.Args {
		schema, _ := properties[name].(map[string]any)
		item, isList := schema["items"].(map[string]any)
		if !isList {
			item = schema
		}
		kind, _ := item["type"].(string)
		values := make([]any, len(texts))
		for i, text := range texts {
			values[i] = typeValue(text, cmp.Or(kind, defaultType))
		}
		args[name] = values
		if !isList && len(values) == 1 {
			args[name] = values[0]
		}
	}
	return client.Call{Action: c.Action, Args: args, ID: c.ID, TTL: c.TTL, Command: c.text, ToolCallID: c.toolCallID}
}

// typeValue converts text to the JSON type kind, or to the type that it looks like if kind is "". Text that does not
// fit the type is returned as it is.
func typeValue(text, kind string) any {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && (kind == "" || kind == "integer") {
		return n
	}
	if (text == "true" || text == "false") && (kind == "" || kind == "boolean") {
		return text == "true"
	}
	return text
}

// Acquire gets a lease for call from turn, and also returns the call with the argument types that were sent.
//
// It first sends the arguments as text. It spends a request on the action's schema only if a value could be a number or
// a boolean, or if the issuer refuses the text, as it does when a list is given a single item.
func Acquire(ctx context.Context, turn *client.Turn, call Call) (*client.Lease, client.Call, error) {
	const wrongTypes = "invalid_authorization_details"
	typed := call.Typed(nil)
	if !call.Ambiguous() {
		lease, err := turn.Acquire(ctx, typed)
		if client.Reason(err) != wrongTypes {
			return lease, typed, err
		}
	}
	actions, err := turn.Actions(ctx)
	if err != nil {
		return nil, typed, err
	}
	listed := slices.ContainsFunc(actions, func(a client.Action) bool { return a.Name == call.Action })
	typed = call.Typed(actions)
	lease, err := turn.Acquire(ctx, typed)
	if listed || client.Reason(err) != wrongTypes {
		return lease, typed, err
	}
	// The action is not listed, so it will be refused. Try it as text, so that the caller learns the real reason and not
	// that we guessed its types wrongly.
	typed = call.typed(nil, "string")
	lease, err = turn.Acquire(ctx, typed)
	if client.Reason(err) != wrongTypes {
		return lease, typed, err
	}
	return nil, typed, &client.Error{Reason: "outside_scope", Message: fmt.Sprintf(
		"%.80q is not an action that this turn may still ask for: "+
			"it is unknown, outside the scope or the intent, or its budget is spent.", call.Action)}
}
