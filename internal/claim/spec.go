// Package claim takes the claims that a provider's config lists from a principal's token, and fills in the arguments
// that come from them. A principal's claims are a binding.Args, by their names in the config: each value is a string,
// an int64 or a sorted list of one of those, as its Spec declares. A claim that the token lacks has no entry.
package claim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const maxSpecs = 16

// Spec is one entry of a provider's claims.
type Spec struct {
	Name   string          `yaml:"name" doc:"What policy and from_claim call it, as tenant in principal.tenant."`
	Claim  string          `yaml:"claim" doc:"The token's claim, or a JSON Pointer to a nested one; the same as name by default."`
	Type   binding.ArgType `yaml:"type" doc:"string (the default) or int."`
	List   bool            `yaml:"list" doc:"The claim is a set of up to 100 values of the type."`
	Shared bool            `yaml:"shared" doc:"Other providers may supply this name too, and a value means the same from each."`
}

// Validate checks the entry and fills in its defaults.
func (s *Spec) Validate() error {
	s.Claim, s.Type = cmp.Or(s.Claim, s.Name), cmp.Or(s.Type, binding.String)
	if s.Type != binding.String && s.Type != binding.Int {
		return setting.Errorf("type", "%.80q is not a type of claim; write string or int, with list: true for a list", s.Type)
	}
	if arg := s.Arg(); arg.Validate() != nil {
		return setting.Errorf("name",
			"%.80q is not a name for a claim; use letters, digits and '_', and write the token's own name under claim", s.Name)
	}
	return nil
}

// Arg returns an argument with the claim's name and type, whose values are those that the claim may have.
func (s Spec) Arg() binding.Arg { return binding.Arg{Name: s.Name, Type: s.Type, List: s.List} }

// typeText spells the claim's type as the config does.
func (s Spec) typeText() string { return fmt.Sprintf("type: %s, list: %t", s.Type, s.List) }

// Validate checks one provider's claims, and fills in their defaults. An error's key is relative to the provider.
func Validate(specs []Spec) error {
	if len(specs) > maxSpecs {
		return setting.Errorf("claims", "has %d entries; list only those that policy or actions use, %d at most", len(specs), maxSpecs)
	}
	for i := range specs {
		if err := specs[i].Validate(); err != nil {
			return setting.Errorf(fmt.Sprintf("claims[%d]", i), "%v", err)
		}
		if _, taken := Find(specs[:i], specs[i].Name); taken {
			return setting.Errorf(fmt.Sprintf("claims[%d].name", i), "%q is used twice", specs[i].Name)
		}
	}
	return nil
}

// Find returns the spec with a name.
func Find(specs []Spec, name string) (Spec, bool) {
	if i := slices.IndexFunc(specs, func(s Spec) bool { return s.Name == name }); i >= 0 {
		return specs[i], true
	}
	return Spec{}, false
}

// CheckBeside checks the spec against the claims of another provider. Values carry no provider's prefix, since they go
// into grants as they are. So two providers that supply one name can each speak for the other's tenants, and both
// must say that this is meant.
func (s Spec) CheckBeside(provider string, others []Spec) error {
	switch other, found := Find(others, s.Name); {
	case !found:
		return nil
	case !s.Shared || !other.Shared:
		return fmt.Errorf("provider %s also supplies %s, so each could speak for the other's users; "+
			"choose another name, or write shared: true on both if a value means the same from each", provider, s.Name)
	case cmp.Or(s.Type, binding.String) != cmp.Or(other.Type, binding.String) || s.List != other.List:
		return fmt.Errorf("provider %s supplies %s with %s; write the same here", provider, s.Name, other.typeText())
	}
	return nil
}

func suggest(name string, specs []Spec) string {
	if len(specs) == 0 {
		return "list it under the claims of a provider for principals"
	}
	var names []string
	for _, s := range specs {
		names = append(names, s.Name)
	}
	slices.Sort(names)
	return setting.Suggest(name, slices.Compact(names))
}
