package aws

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// compiler checks the statements of one grant, and refuses any in which an argument could widen it.
type compiler struct {
	action *binding.Action
	minio  bool
	used   []string
	// lists says, for each list argument, under which key the current statement uses it.
	lists map[string]string
}

// statement compiles s. Here and below, at is the config key to name in an error.
func (c *compiler) statement(at string, s grantStatement) (compiledStatement, error) {
	compiled := compiledStatement{actions: s.Actions}
	c.lists = map[string]string{}
	if len(s.Actions) == 0 {
		return compiled, setting.Errorf(at+".actions", "is empty; write one such as s3:GetObject")
	}
	for i, name := range s.Actions {
		if err := c.checkAction(name); err != nil {
			return compiled, setting.Errorf(fmt.Sprintf("%s.actions[%d]", at, i), "%v", err)
		}
	}
	var err error
	if compiled.resources, err = c.patterns(at+".resources", s.Resources, c.resource); err != nil {
		return compiled, err
	}
	for _, operator := range slices.Sorted(maps.Keys(s.Conditions)) {
		at := at + ".conditions." + operator
		if !operatorPattern.MatchString(operator) || len(s.Conditions[operator]) == 0 {
			return compiled, setting.Errorf(at,
				"must be an IAM condition operator, such as StringEquals, with at least one key")
		}
		for _, key := range slices.Sorted(maps.Keys(s.Conditions[operator])) {
			condition, err := c.condition(at+"."+key, s.Conditions, operator, key)
			if err != nil {
				return compiled, err
			}
			compiled.conditions = append(compiled.conditions, condition)
		}
	}
	return compiled, nil
}

func (c *compiler) checkAction(name string) error {
	lower := strings.ToLower(name)
	service, _, _ := strings.Cut(lower, ":")
	switch {
	case !actionPattern.MatchString(name):
		return fmt.Errorf("%q is not an IAM action; write one such as s3:GetObject or s3:Get*, with no argument in it", name)
	case c.minio && service != "s3":
		return fmt.Errorf("MinIO has no %s; use s3 actions", name)
	case (service == "sts" || service == "iam") && !harmlessIdentityAction.MatchString(lower):
		return fmt.Errorf("%s could give the holder rights that outlive the lease; "+
			"of sts and iam, a grant may have only sts:GetCallerIdentity, iam:Get… and iam:List…", name)
	}
	return nil
}

func (c *compiler) resource(p *pattern) error {
	if c.minio && !strings.HasPrefix(p.outline(), "arn:aws:s3:::") {
		return errors.New("MinIO takes only S3 resources, such as arn:aws:s3:::reports/{key}")
	}
	if p.outline() == "*" {
		return nil
	}
	return p.asARN()
}

func (c *compiler) condition(at string, all conditions, operator, key string) (compiledCondition, error) {
	compiled := compiledCondition{operator: operator, key: key}
	switch lower := strings.ToLower(key); {
	case !keyPattern.MatchString(key):
		return compiled, setting.Errorf(at, "is not a condition key; write one such as s3:prefix, with no argument in it")
	case operator == "DateLessThan" && strings.EqualFold(key, currentTime):
		return compiled, setting.Errorf(at, "holds the lease's deadline; use DateLessThanEquals for a date of your own")
	case c.minio && (strings.HasPrefix(lower, "aws:sourcevpc") || lower == "aws:viaawsservice"):
		return compiled, setting.Errorf(at, "is unknown to MinIO; use aws:SourceIp")
	}
	var err error
	compiled.values, err = c.patterns(at, all[operator][key], func(p *pattern) error {
		if len(p.placeholders) == 0 {
			return nil
		}
		plain, forAll := strings.CutPrefix(operator, "ForAllValues:")
		if forAll && !slices.Equal(all["Null"][key], []string{"false"}) {
			return fmt.Errorf(
				`ForAllValues passes a request without the key, whatever the argument; add Null: {%q: "false"}`, key)
		}
		return p.asValueOf(plain)
	})
	return compiled, err
}

// patterns compiles a list of alternatives. IAM allows every combination of a statement's lists. So a list argument
// may be used only once in a statement: a second use would allow one item together with a different item.
func (c *compiler) patterns(at string, texts []string, check func(*pattern) error) ([]pattern, error) {
	if len(texts) == 0 {
		return nil, setting.Errorf(at, "is empty; give at least one value")
	}
	patterns := make([]pattern, len(texts))
	for i, text := range texts {
		item := fmt.Sprintf("%s[%d]", at, i)
		p, err := parsePattern(text, c.action)
		if err == nil {
			err = check(&p)
		}
		if err != nil {
			return nil, setting.Errorf(item, "%v", err)
		}
		names := p.template.Names()
		for j, name := range names {
			if c.action.Arg(name).List && (slices.Index(names, name) < j || cmp.Or(c.lists[name], at) != at) {
				return nil, setting.Errorf(item, "places the list {%s} a second time, which would mix its items; "+
					"use a statement for each place, or a single value", name)
			}
			c.lists[name] = at
		}
		c.used = append(c.used, names...)
		patterns[i] = p
	}
	return patterns, nil
}
