package binding

import (
	"fmt"
	"slices"
)

const (
	maxLimits       = 256
	maxLimitChoices = 1000
)

// Call is one request for an action: an element of RFC 9396 authorization_details.
type Call struct {
	Type string `json:"type"`
	Args Args   `json:"args,omitempty"`
}

// String writes the call for a person: `thread.read thread="42"`.
func (c Call) String() string {
	if len(c.Args) == 0 {
		return c.Type
	}
	return c.Type + " " + c.Args.String()
}

// Limit allows some calls of one action.
type Limit struct {
	Type string `json:"type"`
	// Args gives an argument's one allowed value, or a list of them. An argument
	// that is left out may be anything.
	Args Args `json:"args,omitempty"`
	// MaxCalls bounds the leases charged to this entry. Nil is no bound.
	MaxCalls *int `json:"max_calls,omitzero"`
	// Ask allows a call that is charged to this entry only after the principal's yes.
	Ask bool `json:"ask,omitzero"`
}

// Limits is a session's scope or a turn's intent. Nil allows everything, and an
// empty list allows nothing.
type Limits []Limit

// Canonical checks the limits against the catalogue, and returns them with
// every argument as a canonical list of its allowed values.
func (ls Limits) Canonical(catalogue Catalogue) (Limits, error) {
	if len(ls) > maxLimits {
		return nil, fmt.Errorf("has %d entries; the most is %d", len(ls), maxLimits)
	}
	canonical := slices.Clone(ls)
	for i := range canonical {
		if err := canonical[i].makeCanonical(catalogue); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i, err)
		}
	}
	return canonical, nil
}

func (l *Limit) makeCanonical(catalogue Catalogue) error {
	action, err := catalogue.Find(l.Type)
	if err != nil {
		return err
	}
	if l.MaxCalls != nil && *l.MaxCalls < 0 {
		return fmt.Errorf("max_calls is %d; write 0 or more", *l.MaxCalls)
	}
	if err := action.checkArgNames(l.Args); err != nil {
		return err
	}
	args := make(Args, len(l.Args))
	for name, value := range l.Args {
		choices := items(value)
		if len(choices) > maxLimitChoices {
			return fmt.Errorf("argument %s lists more than %d values", name, maxLimitChoices)
		}
		if args[name], err = action.Arg(name).canonicalSet(choices); err != nil {
			return fmt.Errorf("argument %s of %s %w", name, l.Type, err)
		}
	}
	l.Args = args
	return nil
}

// Fit is the result of matching a call against a list of limits.
type Fit int

// The results of Match. The zero Fit is Outside, which refuses.
const (
	// Outside means that no entry covers the call.
	Outside Fit = iota
	// Spent means that the entries which cover it have no calls left.
	Spent
	// Inside means that the call is allowed.
	Inside
)

// Match returns the index of the first entry that covers the call and has calls left. charged maps an entry's index to
// the calls charged to it so far. The limits and the call must both be canonical. entry is -1 if there is none to
// charge.
func (ls Limits) Match(call Call, charged map[int]int) (entry int, fit Fit) {
	if ls == nil {
		return -1, Inside
	}
	for i, l := range ls {
		if !l.covers(call) {
			continue
		}
		if l.MaxCalls == nil || charged[i] < *l.MaxCalls {
			return i, Inside
		}
		fit = Spent
	}
	return -1, fit
}

func (l Limit) covers(call Call) bool {
	if l.Type != call.Type {
		return false
	}
	for name, allowed := range l.Args {
		value, given := call.Args[name]
		if !given {
			return false
		}
		for _, item := range items(value) {
			if !slices.Contains(items(allowed), item) {
				return false
			}
		}
	}
	return true
}

// Mentions reports whether some call of the action is still allowed.
func (ls Limits) Mentions(action string, charged map[int]int) bool {
	for i, l := range ls {
		if l.Type == action && (l.MaxCalls == nil || charged[i] < *l.MaxCalls) {
			return true
		}
	}
	return ls == nil
}
