package aws

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A resource's own policy can give a session rights that its session policy merely leaves out: one in the same account
// that has the Principal "*" and names the role in an aws:PrincipalArn condition, for example. Only an explicit Deny
// limits those. This file writes Deny statements for what is outside a grant, and never for anything inside it.

const incompleteDeny = "the session policy cannot deny all that is outside the grant, " +
	"so a resource's own policy that names the role can widen it; shorten or split the grant, " +
	"keep its statements from overlapping, and use only Equals, Like and IpAddress conditions"

// denyOutside returns the statements, most valuable first: other actions, other resources, and failed conditions.
// exact is false if they leave something outside the grant undenied.
func denyOutside(allow []statement) (denies []statement, exact bool) {
	var actions []string
	for _, s := range allow {
		actions = append(actions, s.Action...)
	}
	actions = sortedSet(actions)
	byResource, exactResources := denyOtherResources(allow, actions)
	byCondition, exactConditions := denyFailedConditions(allow)
	otherActions := statement{Effect: "Deny", NotAction: actions, Resource: []string{"*"}, Condition: unlessKMSForService()}
	return slices.Concat([]statement{otherActions}, byResource, byCondition), exactResources && exactConditions
}

// unlessKMSForService spares the calls that a service such as S3 makes to KMS for the session. The policy of a key
// that AWS manages allows them to every session, so a grant need not name that key.
func unlessKMSForService() conditions { return conditions{"Null": {"kms:ViaService": {"true"}}} }

// denyOtherResources denies each action on every resource that no statement with an overlapping action names.
// Actions with the same resources share a statement.
func denyOtherResources(allow []statement, actions []string) (denies []statement, exact bool) {
	exact = true
	for _, action := range actions {
		var excepted, granted []string
		for _, s := range allow {
			if overlap(s.Action, []string{action}) {
				excepted = append(excepted, s.Resource...)
			}
			if slices.ContainsFunc(s.Action, func(a string) bool { return matchesAction(a, action) }) {
				granted = append(granted, s.Resource...)
			}
		}
		excepted = sortedSet(excepted)
		exact = exact && slices.Equal(excepted, sortedSet(granted))
		if slices.Contains(excepted, "*") {
			continue
		}
		deny := statement{Effect: "Deny", Action: []string{action}, NotResource: excepted}
		if strings.HasPrefix(strings.ToLower(action), "kms:") {
			deny.Condition = unlessKMSForService()
		}
		same := slices.IndexFunc(denies, func(d statement) bool {
			return slices.Equal(d.NotResource, excepted) && len(d.Condition) == len(deny.Condition)
		})
		if same >= 0 {
			denies[same].Action = append(denies[same].Action, action)
		} else {
			denies = append(denies, deny)
		}
	}
	return denies, exact
}

// denyFailedConditions denies a statement's actions on its resources where one of its conditions fails. It leaves out
// a statement whose requests another one may allow.
func denyFailedConditions(allow []statement) (denies []statement, exact bool) {
	exact = true
	for i, s := range allow {
		others := slices.Delete(slices.Clone(allow), i, i+1)
		shared := slices.ContainsFunc(others, func(o statement) bool {
			return overlap(s.Action, o.Action) && overlap(s.Resource, o.Resource)
		})
		for _, operator := range slices.Sorted(maps.Keys(s.Condition)) {
			opposite, ok := negate(operator)
			if shared || !ok {
				exact = false
				continue
			}
			for _, key := range slices.Sorted(maps.Keys(s.Condition[operator])) {
				failed := conditions{opposite: {key: s.Condition[operator][key]}}
				denies = append(denies, statement{Effect: "Deny", Action: s.Action, Resource: s.Resource, Condition: failed})
			}
		}
	}
	return denies, exact
}

var (
	negatableOperator = regexp.MustCompile(
		`^(ForAllValues:|ForAnyValue:)?(String|Numeric|Date|Arn|)(Not)?(Equals|EqualsIgnoreCase|Like|IpAddress)$`)
	oppositeSetPrefix = map[string]string{"ForAllValues:": "ForAnyValue:", "ForAnyValue:": "ForAllValues:"}
)

// negate returns the operator that holds exactly when the given one fails, also for a request that lacks the key.
func negate(operator string) (opposite string, ok bool) {
	parts := negatableOperator.FindStringSubmatch(operator)
	if parts == nil {
		return "", false
	}
	set, kind, not, test := parts[1], parts[2], "Not", parts[4]
	if parts[3] != "" {
		not = ""
	}
	return oppositeSetPrefix[set] + kind + not + test, true
}

// overlap reports whether a pattern of each list may match the same text. When in doubt, it says yes.
func overlap(these, those []string) bool {
	return slices.ContainsFunc(these, func(a string) bool {
		return slices.ContainsFunc(those, func(b string) bool {
			a, aIsOpen := fixedStart(a)
			b, bIsOpen := fixedStart(b)
			return a == b || aIsOpen && strings.HasPrefix(b, a) || bIsOpen && strings.HasPrefix(a, b)
		})
	})
}

// fixedStart returns a pattern up to its first wildcard, in lower case, and whether it has one.
func fixedStart(pattern string) (start string, isOpen bool) {
	start = strings.ToLower(pattern)
	if i := strings.IndexAny(start, "*?"); i >= 0 {
		return start[:i], true
	}
	return start, false
}

// matchesAction reports whether an action pattern of a grant covers an action.
func matchesAction(pattern, action string) bool {
	matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(action)) // actionPattern admits no malformed one.
	return matched
}

func sortedSet(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }
