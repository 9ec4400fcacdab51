package tokens

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/claim"
)

const (
	maxNameSize = 512
	maxGroups   = 1000
)

// claimSet is the payload of a provider's token, with each claim still in JSON.
type claimSet map[string]jsontext.Value

// find returns a claim, or nil if it is absent. A name that starts with / is a JSON Pointer into nested objects; any
// other name is taken literally, dots included.
func (c claimSet) find(name string) (value jsontext.Value) {
	if !strings.HasPrefix(name, "/") {
		return c[name]
	}
	for member := range jsontext.Pointer(name).Tokens() {
		value, c = c[member], nil
		_ = json.Unmarshal(value, &c) // A value that is not an object has no members, so c stays nil.
	}
	return value
}

// text returns a claim that is a string, or "".
func (c claimSet) text(name string) (text string) {
	_ = json.Unmarshal(c.find(name), &text) // A claim that is absent or of another type leaves text empty.
	return text
}

// stringList reads a claim that is absent, a string or a list of strings.
func (c claimSet) stringList(name string) (list []string, ok bool) {
	value := c.find(name)
	if value.Kind() == '"' {
		return []string{c.text(name)}, true
	}
	if value != nil && json.Unmarshal(value, &list) != nil {
		return nil, false
	}
	return list, true
}

// satisfies reports whether the claim that m names equals m's value, or is a list that contains it. Numbers and
// booleans are compared as text, exactly as the token writes them. The scopes in scp or scope are a list, though one
// string may hold them all.
func (c claimSet) satisfies(m claimMatch) bool {
	value := c.find(m.Claim)
	var items []jsontext.Value
	if json.Unmarshal(value, &items) != nil {
		items = []jsontext.Value{value}
	}
	return slices.ContainsFunc(items, func(item jsontext.Value) bool {
		switch item.Kind() {
		case '"':
			text, err := jsontext.AppendUnquote(nil, item)
			isScopes := m.Claim == "scp" || m.Claim == "scope"
			return err == nil && (string(text) == m.Value || isScopes && slices.Contains(strings.Split(string(text), " "), m.Value))
		case '0', 't', 'f':
			return string(item) == m.Value
		}
		return false
	})
}

func (c claimSet) checkTimes(now time.Time) error {
	exp, err := strconv.ParseFloat(string(c["exp"]), 64)
	if err != nil {
		return errors.New("the token has no numeric exp; one that never expires is not accepted")
	}
	if unixSeconds(now) >= exp {
		return fmt.Errorf("%w; get a new one", ErrExpired)
	}
	for _, name := range []string{"nbf", "iat"} {
		if c[name] == nil {
			continue
		}
		if start, err := strconv.ParseFloat(string(c[name]), 64); err != nil {
			return fmt.Errorf("the token's %s is not a number", name)
		} else if start > unixSeconds(now.Add(clockSkew)) {
			return fmt.Errorf("the token's %s is more than 60 s in the future; check the clocks", name)
		}
	}
	return nil
}

// identity checks verified claims against the provider's conditions, and returns the identity that they name. Its
// errors do not reveal which values the conditions require.
func (c claimSet) identity(p *ProviderConfig) (binding.Identity, error) {
	usesEmail := p.SubjectClaim == "email" || slices.ContainsFunc(p.Claims, func(s claim.Spec) bool {
		return strings.TrimPrefix(s.Claim, "/") == "email"
	})
	for _, m := range p.Match {
		if !c.satisfies(m) {
			return binding.Identity{}, fmt.Errorf("the token's claim %s does not meet the provider's match", m.Claim)
		}
		usesEmail = usesEmail || m.Claim == "email"
	}
	if usesEmail && c["email_verified"] != nil && !c.satisfies(claimMatch{Claim: "email_verified", Value: "true"}) {
		return binding.Identity{}, errors.New("the token's email is not verified")
	}
	subject := c.text(p.SubjectClaim)
	if !isSafeName(subject) {
		return binding.Identity{}, fmt.Errorf("the token's claim %s must be a string of 1 to %d bytes without control characters", p.SubjectClaim, maxNameSize)
	}
	groups, err := c.groups(p)
	if err != nil {
		return binding.Identity{}, err
	}
	claims, err := c.listed(p.Claims)
	if err != nil {
		return binding.Identity{}, fmt.Errorf("the token's %w", err)
	}
	return binding.Identity{Name: p.Name + ":" + subject, Groups: groups, Claims: claims, AllowBearer: p.AllowBearer}, nil
}

// listed returns the claims that a provider's config lists. One that the token says is kept elsewhere is not absent.
func (c claimSet) listed(specs []claim.Spec) (binding.Args, error) {
	if len(specs) == 0 {
		return nil, nil
	}
	var elsewhere claimSet
	_ = json.Unmarshal(c["_claim_names"], &elsewhere) // Most tokens have none.
	for _, s := range specs {
		if c.find(s.Claim) == nil && elsewhere.find(s.Claim) != nil {
			return nil, fmt.Errorf("claim %s is only referred to in _claim_names; have the provider put it in the token", s.Claim)
		}
	}
	return claim.Read(specs, func(s claim.Spec) jsontext.Value { return c.find(s.Claim) })
}

// groups returns the token's groups, each prefixed with the provider's name. It fails unless it can return all of
// them, since a group that was left out could be the one that a forbid in the policy names.
func (c claimSet) groups(p *ProviderConfig) ([]string, error) {
	groups, ok := c.stringList(p.GroupsClaim)
	if !ok || len(groups) > maxGroups {
		return nil, fmt.Errorf("the token's claim %s must be a string, or a list of %d strings at most", p.GroupsClaim, maxGroups)
	}
	// Entra ID sends one of these two claims in place of a list of groups that is too long.
	listOmitted := c.find("/_claim_names/"+p.GroupsClaim) != nil || p.GroupsClaim == "groups" && c["hasgroups"] != nil
	if p.For == Principal && groups == nil && listOmitted {
		return nil, errors.New("the user has more groups than the provider puts in a token; have it send only this application's groups, or set groups_claim to roles")
	}
	for i, group := range groups {
		if !isSafeName(group) {
			return nil, fmt.Errorf("each group in the token's claim %s must have 1 to %d bytes and no control characters", p.GroupsClaim, maxNameSize)
		}
		groups[i] = p.Name + ":" + group
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

// isSafeName refuses empty or long text, and characters that could forge a line of a log or reorder text on a
// screen.
func isSafeName(s string) bool {
	return s != "" && len(s) <= maxNameSize && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
	})
}
