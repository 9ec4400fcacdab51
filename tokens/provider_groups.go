package tokens

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

const maxGroups = 1000

// groupsFrom says how to read a groups claim that is not a plain list of names. No shape is guessed: an object's name
// may be a label that anyone can choose, and a map's keys may be clients or tenants rather than groups.
type groupsFrom struct {
	Member    string       `yaml:"member" doc:"Each group is an object, which this member names; a JSON Pointer names a nested one."`
	Match     []claimMatch `yaml:"match" doc:"With member: conditions that an object must all meet to count."`
	Keys      bool         `yaml:"keys" doc:"The groups are the keys of an object."`
	Org       string       `yaml:"org" doc:"With keys: a key counts only if its value has a member of this name, as Zitadel lists organizations."`
	Separator string       `yaml:"separator" doc:"The groups are one string, divided by this text."`
}

func (c *ProviderConfig) validateGroups() error {
	from := c.GroupsFrom
	if strings.HasPrefix(strings.TrimPrefix(c.GroupsClaim, "/"), "urn:zitadel:iam:org:project:") &&
		strings.HasSuffix(c.GroupsClaim, ":roles") && (from == nil || from.Org == "") {
		return setting.Errorf("groups_from", "Zitadel also lists the roles that other organizations give; write {keys: true, org: ID} with the id of yours")
	}
	switch {
	case from == nil:
		return nil
	case from.Member == "" && !from.Keys && from.Separator == "",
		from.Member != "" && from.Keys, from.Separator != "" && (from.Member != "" || from.Keys):
		return setting.Errorf("groups_from", "needs exactly one of member, keys and separator")
	case from.Org != "" && !from.Keys:
		return setting.Errorf("groups_from.org", "applies only with keys; with member, use match")
	case len(from.Match) > 0 && from.Member == "":
		return setting.Errorf("groups_from.match", "applies only with member; remove it")
	}
	return validateConditions("groups_from.match", from.Match)
}

// groups returns the names of the token's groups, sorted. It fails unless it can return all of them, since a group that
// was left out could be the one that a forbid in the policy names.
func (c claimSet) groups(p *ProviderConfig) ([]string, error) {
	var from groupsFrom
	if p.GroupsFrom != nil {
		from = *p.GroupsFrom
	}
	value := c.find(p.GroupsClaim)
	if value.Kind() == '[' {
		from.Separator = "" // Each item of a list is a whole name, whatever it holds.
	}
	var names []string
	for _, item := range itemsOf(value) {
		some, err := from.read(item)
		if err != nil {
			return nil, fmt.Errorf("the token's claim %s %w", p.GroupsClaim, err)
		}
		names = append(names, some...)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	// Entra ID sends one of these two claims in place of a list of groups that is too long.
	listOmitted := c.isElsewhere(p.GroupsClaim) || sameClaim(p.GroupsClaim, "groups") && c["hasgroups"] != nil
	switch {
	case p.For == Principal && len(names) == 0 && listOmitted:
		return nil, errors.New("the user has more groups than the provider puts in a token; have it send only this application's groups, or set groups_claim to roles")
	case len(names) > maxGroups:
		return nil, fmt.Errorf("the token's claim %s may have %d groups at most", p.GroupsClaim, maxGroups)
	case slices.ContainsFunc(names, func(name string) bool { return !isSafeName(name) }):
		return nil, fmt.Errorf("each group in the token's claim %s must have 1 to %d bytes and no control characters", p.GroupsClaim, maxNameSize)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// read returns the groups that one item of the claim names. Its error continues a sentence, and quotes no value.
func (g groupsFrom) read(item jsontext.Value) ([]string, error) {
	if g.Member == "" && !g.Keys {
		name, ok := groupName(item)
		switch {
		case item.Kind() == '{':
			return nil, errors.New("holds an object; say what names a group, with member or keys in the provider's groups_from")
		case !ok:
			return nil, errors.New("must be a string, a whole number or a list of those")
		case g.Separator != "":
			return strings.Split(name, g.Separator), nil
		}
		return []string{name}, nil
	}
	var object claimSet
	if item.Kind() != '{' || json.Unmarshal(item, &object) != nil {
		return nil, errors.New("must be an object or a list of objects, as the provider's groups_from says")
	}
	if g.Keys {
		return g.readKeys(object)
	}
	if slices.ContainsFunc(g.Match, func(m claimMatch) bool { return !object.satisfies(m) }) {
		return nil, nil
	}
	name, _ := groupName(object.find(g.Member))
	if name == "" {
		return nil, fmt.Errorf("holds an object whose %s is missing, or is not a string or a whole number; check groups_from.member", g.Member)
	}
	return []string{name}, nil
}

// readKeys returns the keys that stand for a membership. A value such as "pending" or 0 may mean either yes or no, so
// it is an error.
func (g groupsFrom) readKeys(object claimSet) (names []string, err error) {
	for name, value := range object {
		switch kind := value.Kind(); {
		case isNo(value):
		case g.Org == "" && (kind == 't' || kind == '{'):
			names = append(names, name)
		case g.Org == "":
			return nil, errors.New("must map each group to true, false, null or an object")
		case kind != '{':
			return nil, errors.New("must map each group to an object of organizations, as the provider's groups_from.org says")
		case !isNo(membersOf(value)[g.Org]):
			names = append(names, name)
		}
	}
	return names, nil
}

// isNo reports whether a value is absent, null or false.
func isNo(value jsontext.Value) bool {
	return value == nil || value.Kind() == 'n' || value.Kind() == 'f'
}

// groupName reads a string, or the digits of a whole number.
func groupName(value jsontext.Value) (name string, ok bool) {
	if value.Kind() == '0' && !strings.ContainsAny(string(value), ".eE") {
		return string(value), true
	}
	ok = value.Kind() == '"' && json.Unmarshal(value, &name) == nil
	return name, ok
}
