package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

// maxScopeEntries is the issuer's limit.
const maxScopeEntries = 256

// ScopeEntry is one action of a session's scope, with its argument values still as the command line's text.
type ScopeEntry struct {
	broker.Call
	MaxCalls *int
	// Ask allows a call only after the person's yes.
	Ask bool
}

// completeScope adds the tool map's actions, and those for MCP servers' tools, to a scope that has only actions to ask
// about. An action that the map asks about always asks, since the agent can use any tool's entry.
func (o *RunOptions) completeScope(file toolmap.File) error {
	others := slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.serverTools(), file.Scope))))
	if o.Login != nil && len(o.Scope)+len(file.Tools)+len(others) == 0 {
		notice("the issuer has no tool map, so the agent may ask for all that the policy allows; narrow that with --scope")
		others = o.allActions()
	}
	return o.completeScopeWith(file.Tools, others)
}

// completeScopeWithoutAsking is completeScope for a session with nobody to ask. By default that may do whatever the
// policy allows, but for what the tool map narrows. It returns the actions that it leaves out because the map asks.
func (o *RunOptions) completeScopeWithoutAsking(tools toolmap.Map) (omitted []string, err error) {
	narrows := false
	for _, entry := range tools {
		for _, choice := range entry.Choices() {
			narrows = narrows || choice.Ask || len(choice.Fixed()) > 0
		}
	}
	given := len(o.Scope) > 0
	if !given && !narrows {
		return nil, nil
	}
	o.Scope = slices.Clone(o.Scope)
	if err := o.completeScopeWith(tools, o.allActions()); err != nil {
		return nil, err
	}
	for _, entry := range o.Scope {
		if entry.Ask && !slices.Contains(omitted, entry.Action) {
			omitted = append(omitted, entry.Action)
		}
	}
	o.Scope = slices.DeleteFunc(o.Scope, func(e ScopeEntry) bool { return e.Ask })
	if len(o.Scope) == 0 || given && omitted != nil {
		return nil, fmt.Errorf("%s asks about %s, and an MCP server has no terminal; take that `ask` out, %s",
			o.toolsName, omitted[0], approvalAdvice)
	}
	return omitted, nil
}

// completeScopeWith is completeScope with other actions to add besides the map's.
func (o *RunOptions) completeScopeWith(tools toolmap.Map, others []string) (err error) {
	var mapped []ScopeEntry
	asks := map[string]bool{}
	for _, tool := range slices.Sorted(maps.Keys(tools)) {
		for _, choice := range tools[tool].Choices() {
			asks[choice.Action] = asks[choice.Action] || choice.Ask
			entry := ScopeEntry{Call: broker.Call{Action: choice.Action, Args: choice.Fixed()}}
			if !slices.ContainsFunc(mapped, func(e ScopeEntry) bool { return reflect.DeepEqual(e, entry) }) {
				mapped = append(mapped, entry)
			}
		}
	}
	for _, action := range others {
		if _, isMapped := asks[action]; !isMapped {
			mapped = append(mapped, ScopeEntry{Call: broker.Call{Action: action}})
		}
	}
	if !slices.ContainsFunc(o.Scope, func(e ScopeEntry) bool { return !e.Ask }) {
		if o.Scope, err = withMapped(o.Scope, mapped); err != nil {
			return err
		}
		if len(o.Scope) > maxScopeEntries {
			return fmt.Errorf("the scope would have %d entries by default, and the most is %d; choose with --scope",
				len(o.Scope), maxScopeEntries)
		}
	}
	if len(o.Scope) == 0 {
		return errors.New("say what the agent may ask for, with --scope ACTION or a tool map")
	}
	for i, entry := range o.Scope {
		o.Scope[i].Ask = entry.Ask || asks[entry.Action]
		// A call is charged to the first entry that fits it.
		if entry.Ask && slices.ContainsFunc(o.Scope[:i], func(e ScopeEntry) bool {
			return e.Action == entry.Action && !e.Ask && e.MaxCalls == nil && (len(e.Args) == 0 || reflect.DeepEqual(e.Args, entry.Args))
		}) {
			return fmt.Errorf("--scope %.80s allows every call that the --ask after it would ask about; "+
				"leave one out, or put --ask first", entry.Action)
		}
	}
	return nil
}

// withMapped returns the entries of --ask, and the map's for other actions. An --ask with no arguments keeps those that
// the map fixes.
func withMapped(asked, mapped []ScopeEntry) (scope []ScopeEntry, err error) {
	for _, flag := range asked {
		same := slices.DeleteFunc(slices.Clone(mapped), func(e ScopeEntry) bool {
			return e.Action != flag.Action || len(flag.Args) > 0
		})
		if len(same) == 0 {
			same = []ScopeEntry{flag}
		}
		if len(same) > 1 && flag.MaxCalls != nil {
			return nil, fmt.Errorf("the tool map has %s with several sets of arguments; "+
				"say with --arg which ones --max-calls is for", flag.Action)
		}
		for _, entry := range same {
			scope = append(scope, ScopeEntry{entry.Call, flag.MaxCalls, true})
		}
	}
	for _, entry := range mapped {
		if !slices.ContainsFunc(asked, func(e ScopeEntry) bool { return e.Action == entry.Action }) {
			scope = append(scope, entry)
		}
	}
	return scope, nil
}

// fitTools gives a tool whose actions are all outside the scope the one action of the scope that has the same backend
// and takes the same arguments, if there is just one. So --scope db.read serves a map that names db.write.
func (o *RunOptions) fitTools(tools toolmap.Map) {
	inScope := func(c toolmap.Choice) bool {
		return slices.ContainsFunc(o.Scope, func(e ScopeEntry) bool { return e.Action == c.Action })
	}
	for tool, entry := range tools {
		mapped, known := o.issuer.Actions[entry.Action]
		if !known || slices.ContainsFunc(entry.Choices(), inScope) {
			continue
		}
		fitting := map[string]bool{}
		for _, e := range o.Scope {
			action, known := o.issuer.Actions[e.Action]
			fits := known && action.Backend == mapped.Backend && len(action.Args) == len(mapped.Args)
			for name := range entry.Args {
				fits = fits && slices.Contains(action.Args, name)
			}
			if fits {
				fitting[e.Action] = true
			}
		}
		if len(fitting) == 1 {
			entry.Action = slices.Collect(maps.Keys(fitting))[0]
			tools[tool] = entry
		}
	}
}

// mayAsk reports whether some call of the session needs the person's yes.
func (o *RunOptions) mayAsk() bool {
	return slices.ContainsFunc(o.Scope, func(entry ScopeEntry) bool { return entry.Ask })
}

// typedScope converts the scope's values from text to the types that their actions declare. Only a turn can list those
// types, so if a value could be a number or a boolean, it opens a short extra session, which asks for no lease.
func typedScope(ctx context.Context, c *client.Client, open client.SessionOptions, scope []ScopeEntry) (client.Limits, error) {
	var actions []client.Action
	if slices.ContainsFunc(scope, ScopeEntry.Ambiguous) {
		open.Task, open.TTL = "read the types of a scope", time.Minute
		session, err := c.OpenSession(ctx, open)
		if err != nil {
			return nil, err
		}
		defer session.Complete(ctx) //nolint:errcheck // It holds no lease, and ends by itself.
		turn, err := session.OpenTurn(ctx, client.TurnOptions{})
		if err == nil {
			actions, err = turn.Actions(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	limits := make(client.Limits, len(scope))
	for i, limit := range scope {
		limits[i].Type, limits[i].Args, limits[i].MaxCalls = limit.Action, limit.Typed(actions).Args, limit.MaxCalls
		limits[i].Ask = limit.Ask
	}
	return limits, nil
}
