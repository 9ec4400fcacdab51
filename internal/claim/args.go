package claim

import (
	"fmt"
	"maps"
	"reflect"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// CheckArg requires that an argument's from_claim is among specs, with values of the argument's type.
func CheckArg(arg binding.Arg, specs []Spec) error {
	s, found := Find(specs, arg.FromClaim)
	switch {
	case !found:
		return fmt.Errorf("no provider supplies a claim %.80q; %s", arg.FromClaim, suggest(arg.FromClaim, specs))
	case s.List && !arg.List:
		return fmt.Errorf("claim %s is a list; write list: true, or let the agent choose one value, "+
			"and require principal.%[1]s.contains(context.args.%s) in the policy", s.Name, arg.Name)
	case s.List != arg.List || arg.Type == binding.Bool || (s.Type == binding.Int) != (arg.Type == binding.Int):
		return fmt.Errorf("claim %s has %s; give the argument the same", s.Name, s.typeText())
	}
	return nil
}

// UsedBy reports whether any of an action's arguments comes from a claim.
func UsedBy(action *binding.Action) bool {
	for i := range action.Args {
		if action.Args[i].FromClaim != "" {
			return true
		}
	}
	return false
}

// Canonical is action.Canonical for a principal with claims, which fill in the arguments that have from_claim. A call
// may give such an argument too, as an action token does, but only with the same value.
//
// The error is a refusal if the claims stand in the way, and otherwise says how the call is malformed. With the
// refusal of another value come the canonical arguments that were asked for, for the audit log.
func Canonical(action *binding.Action, asked, claims binding.Args) (binding.Args, error) {
	filled, err := Fill(action, claims)
	if err != nil {
		return nil, err
	}
	all := maps.Clone(filled)
	maps.Copy(all, asked)
	args, malformed := action.Canonical(all)
	for _, arg := range action.Args {
		if arg.FromClaim == "" {
			continue
		}
		if value, err := canonical(arg, all[arg.Name]); err != nil || !reflect.DeepEqual(value, filled[arg.Name]) {
			return args, refusal.New(refusal.ClaimMismatch,
				"Argument %s of %s is the principal's own %s, and cannot have another value; leave it out.",
				arg.Name, action.Name, arg.FromClaim)
		}
	}
	return args, malformed
}

// Fill returns the canonical arguments that come from a principal's claims. The error is a refusal.
func Fill(action *binding.Action, claims binding.Args) (binding.Args, error) {
	filled := binding.Args{}
	for _, arg := range action.Args {
		if arg.FromClaim == "" {
			continue
		}
		value, has := claims[arg.FromClaim]
		if !has {
			return nil, refusal.New(refusal.ClaimMissing,
				"%s takes its argument %s from the principal's claim %s, which this session's principal lacks.",
				action.Name, arg.Name, arg.FromClaim)
		}
		var err error
		if filled[arg.Name], err = canonical(arg, value); err != nil {
			return nil, refusal.New(refusal.ClaimMismatch,
				"The principal's claim %s does not fit argument %s of %s, which %v.", arg.FromClaim, arg.Name, action.Name, err)
		}
	}
	return filled, nil
}
