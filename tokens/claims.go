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
	// lastExpiry, in the year 9999, stands for any later exp, which a time.Time might not hold.
	lastExpiry = 253402300799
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
		value = c[member]
		c = membersOf(value)
	}
	return value
}

// sameClaim reports whether two names, of which either may be a pointer, name one claim.
func sameClaim(a, b string) bool {
	pointer := func(name string) jsontext.Pointer {
		if strings.HasPrefix(name, "/") {
			return jsontext.Pointer(name)
		}
		return jsontext.Pointer("").AppendToken(name)
	}
	return pointer(a) == pointer(b)
}

// membersOf returns an object's members. Any other value has none.
func membersOf(value jsontext.Value) (members claimSet) {
	_ = json.Unmarshal(value, &members) // A failure leaves members nil.
	return members
}

// itemsOf returns a list's items, or another value as a list of one. Providers write "none" in many ways, and
// none of those has an item.
func itemsOf(value jsontext.Value) (items []jsontext.Value) {
	switch {
	case value == nil, string(value) == `""`, value.Kind() == '{' && len(membersOf(value)) == 0:
		return nil
	case json.Unmarshal(value, &items) != nil:
		return []jsontext.Value{value}
	}
	return items
}

// isElsewhere reports whether the token says that a claim must be fetched from another place.
func (c claimSet) isElsewhere(name string) bool {
	return membersOf(c["_claim_names"]).find(name) != nil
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

// holds reports whether a claim is the audience, or a list of strings that has it.
func (c claimSet) holds(name, audience string) bool {
	list, ok := c.stringList(name)
	return ok && slices.Contains(list, audience)
}

// satisfies reports whether the claim that m names equals m's value, or is a list that contains it. Numbers and
// booleans are compared as text, exactly as the token writes them. If m has a word instead, it must be one of the
// words of the claim, or of one of its items.
func (c claimSet) satisfies(m claimMatch) bool {
	return slices.ContainsFunc(itemsOf(c.find(m.Claim)), func(item jsontext.Value) bool {
		switch item.Kind() {
		case '"':
			text, err := jsontext.AppendUnquote(nil, item)
			if m.Word != "" {
				return err == nil && slices.Contains(strings.Split(string(text), " "), m.Word)
			}
			return err == nil && string(text) == m.Value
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

// expiry returns the exp of claims that have passed checkTimes, rounded down to a second.
func (c claimSet) expiry() time.Time {
	exp, _ := strconv.ParseFloat(string(c["exp"]), 64)
	return time.Unix(int64(min(exp, lastExpiry)), 0).UTC()
}

// identity checks verified claims against the provider's conditions, and returns the identity that they name. Its
// errors do not reveal which values the conditions require.
func (c claimSet) identity(p *ProviderConfig) (binding.Identity, error) {
	usesEmail := p.SubjectClaim == "email" || slices.ContainsFunc(p.Claims, func(s claim.Spec) bool {
		return strings.TrimPrefix(s.Claim, "/") == "email"
	})
	groups, err := c.groups(p)
	if err != nil {
		return binding.Identity{}, err
	}
	for _, m := range p.Match {
		met := c.satisfies(m)
		if p.GroupsFrom != nil && sameClaim(m.Claim, p.GroupsClaim) {
			met = slices.Contains(groups, m.Value)
		}
		if !met {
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
	claims, err := c.listed(p.Claims)
	if err != nil {
		return binding.Identity{}, fmt.Errorf("the token's %w", err)
	}
	identity := binding.Identity{Name: p.Name + ":" + subject, Claims: claims, AllowBearer: p.AllowBearer}
	for _, group := range groups {
		identity.Groups = append(identity.Groups, p.Name+":"+group)
	}
	if p.EndWithToken {
		identity.SessionsEndAt, identity.ReviewAgain = c.expiry(), p.TokenReview != nil
	}
	return identity, nil
}

// listed returns the claims that a provider's config lists. One that the token says is kept elsewhere is not absent.
func (c claimSet) listed(specs []claim.Spec) (binding.Args, error) {
	if len(specs) == 0 {
		return nil, nil
	}
	for _, s := range specs {
		if c.find(s.Claim) == nil && c.isElsewhere(s.Claim) {
			return nil, fmt.Errorf("claim %s is only referred to in _claim_names; have the provider put it in the token", s.Claim)
		}
	}
	return claim.Read(specs, func(s claim.Spec) jsontext.Value { return c.find(s.Claim) })
}

// isSafeName refuses empty or long text, and characters that could forge a line of a log or reorder text on a
// screen.
func isSafeName(s string) bool {
	return s != "" && len(s) <= maxNameSize && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
	})
}
