package policy

import "github.com/cedar-policy/cedar-go"

// Text returns a rule that a Decision names, in Cedar's own layout, or "" if there is none.
func (p *Policy) Text(name string) string {
	r := p.rules[cedar.PolicyID(name)]
	if r == nil {
		return ""
	}
	return string(r.cedar.MarshalCedar())
}
