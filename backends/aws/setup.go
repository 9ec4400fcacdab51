package aws

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// Setup returns the policies that the actions need: three for each role, and the issuer's own.
func (c *Config) Setup(actions []backends.Action) ([]backends.Step, error) {
	grants, err := grantsByRole(actions)
	if err != nil || len(grants) == 0 {
		return nil, err
	}
	roles := slices.Sorted(maps.Keys(grants))
	if c.Dialect == dialectMinIO {
		var all []*roleGrant
		for _, role := range roles {
			all = append(all, grants[role]...)
		}
		return []backends.Step{
			step("minio-policy.json", "The policy of the MinIO user whose keys the issuer holds: "+
				"mc admin policy create, then mc admin policy attach", coveringStatements(all)...),
		}, nil
	}

	assume := []string{"sts:AssumeRole", "sts:SetSourceIdentity", "sts:TagSession"}
	own := []statement{{Effect: "Allow", Action: assume, Resource: roles}}
	if c.Revocation != revokeByDeadline {
		own = append(own, statement{Effect: "Allow", Resource: roles, Action: []string{
			"iam:DeleteRolePolicy", "iam:GetRole", "iam:GetRolePolicy", "iam:ListRolePolicies", "iam:PutRolePolicy",
		}})
	}
	steps := []backends.Step{
		step("issuer-policy.json", "The issuer's permissions: attach them to the role or user that it runs as", own...),
	}
	for _, role := range roles {
		file := strings.Split(role, ":")[4] + "-" + *roleName(role)
		issuer := accountPrefix(role) + "role/jit-issuer"
		trust := []statement{{Effect: "Allow", Principal: map[string]string{"AWS": issuer}, Action: assume}}
		if c.ExternalID != "" {
			// Only sts:AssumeRole is sure to be given the external id.
			trust = append(trust, trust[0])
			trust[0].Action, trust[1].Action = assume[:1], assume[1:]
			trust[0].Condition = conditions{"StringEquals": {"sts:ExternalId": {c.ExternalID}}}
		}
		allow := coveringStatements(grants[role])
		if c.ScopedCredentials {
			allow = append(allow, allowScopedCredentials())
		}
		noChaining := statement{Effect: "Deny", Action: []string{"sts:AssumeRole"}, Resource: []string{"*"}}
		trustTitle := "The trust policy of " + role + ": replace " + issuer + " with the ARN that the issuer runs as"
		policyTitle := "The permissions of " + role + ": " +
			"attach them as a managed policy, which leaves the inline room for revocations"
		boundaryTitle := "The permissions boundary of " + role + ": " +
			"it caps whatever the issuer's keys could write into the role"
		steps = append(steps,
			step(file+"-trust.json", trustTitle, trust...),
			step(file+"-policy.json", policyTitle, allow...),
			step(file+"-boundary.json", boundaryTitle, append(allow, noChaining)...))
	}
	return steps, nil
}

// coveringStatements returns statements that allow what the grants allow for any arguments. A placeholder in a
// resource becomes a wildcard, and a condition with a placeholder is left to the session policy.
func coveringStatements(grants []*roleGrant) []statement {
	var all []statement
	for _, g := range grants {
		compiled := slices.Clone(g.compiled)
		for i := range compiled {
			compiled[i].conditions = slices.DeleteFunc(slices.Clone(compiled[i].conditions), func(c compiledCondition) bool {
				return slices.ContainsFunc(c.values, func(p pattern) bool { return len(p.placeholders) > 0 })
			})
		}
		statements, _ := fill(compiled, func(p pattern) ([]string, error) {
			return []string{strings.ReplaceAll(p.with("*"), "**", "*")}, nil
		})
		for _, s := range statements {
			if !slices.ContainsFunc(all, func(other statement) bool { return reflect.DeepEqual(s, other) }) {
				all = append(all, s)
			}
		}
	}
	return all
}

func step(name, title string, statements ...statement) backends.Step {
	var text bytes.Buffer
	_ = json.Indent(&text, []byte(document(statements...)), "", "  ") // A document is valid JSON.
	return backends.Step{Name: name, Title: title, Text: text.String() + "\n"}
}
