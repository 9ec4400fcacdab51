package policy

import (
	"fmt"
	"strings"

	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/schema/resolved"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// MissingClaimError means that a rule read a claim which the principal lacks.
type MissingClaimError struct{ Rule, Claim string }

func (e *MissingClaimError) Error() string {
	return fmt.Sprintf("policy rule %s reads the claim %s, which the principal lacks", e.Rule, e.Claim)
}

// claimsType describes the principal's attributes. Any claim may be absent, yet each is declared as required. For an
// optional one, Cedar would demand "principal has NAME &&" in every rule, which lets a principal without the claim past
// a forbid. Unguarded, the rule fails instead, and the call is refused.
func claimsType(claims []binding.Arg) resolved.RecordType {
	shape := resolved.RecordType{}
	for _, claim := range claims {
		shape[types.String(claim.Name)] = resolved.Attribute{Type: argType(claim)}
	}
	return shape
}

// attributesOf converts a principal's claims. One may have been stored under an earlier config, with another type.
func (p *Policy) attributesOf(claims binding.Args) (types.Record, error) {
	if len(claims) == 0 {
		return types.Record{}, nil
	}
	attributes := make(types.RecordMap, len(claims))
	for i := range p.claims {
		claim := &p.claims[i]
		stored, has := claims[claim.Name]
		if !has {
			continue
		}
		value := argValue(claim.Type, claim.List, stored)
		if value == nil {
			return types.Record{}, fmt.Errorf("the type of claim %s has changed since the session opened; open a new one", claim.Name)
		}
		attributes[types.String(claim.Name)] = value
	}
	return types.NewRecord(attributes), nil
}

// ruleFailure returns the error for a rule that Cedar could not evaluate. Cedar gives the cause only as text.
func (p *Policy) ruleFailure(failure types.DiagnosticError) error {
	for _, claim := range p.claims {
		if strings.HasSuffix(failure.Message, "does not have the attribute `"+claim.Name+"`") {
			return &MissingClaimError{Rule: string(failure.PolicyID), Claim: claim.Name}
		}
	}
	return fmt.Errorf("policy rule %s failed: %s", failure.PolicyID, failure.Message)
}

// lintClaim reports an attribute of the principal that no provider supplies.
func (l *loader) lintClaim(name string) {
	var known []string
	for _, claim := range l.claims {
		if claim.Name == name {
			return
		}
		known = append(known, claim.Name)
	}
	if known == nil {
		l.faultf(name, "principal has no attributes, so no %.80q; list it under the claims of a provider, or use groups", name)
		return
	}
	l.faultf(name, "no provider supplies a claim %.80q; %s", name, setting.Suggest(name, known))
}
