package aws

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// STS requires a role, and MinIO ignores it.
const minioRole = "arn:aws:iam::000000000000:role/minio"

var (
	rolePattern     = lazy.Regexp(`^arn:aws[a-z-]*:iam::\d{12}:role/([\w+=,.@-]+/)*[\w+=,.@-]{1,64}$`)
	actionPattern   = regexp.MustCompile(`^[A-Za-z0-9-]+:[A-Za-z0-9*?]+$`)
	keyPattern      = regexp.MustCompile(`^[A-Za-z0-9-]+:[\pL\pN _.:/=+@-]+$`)
	operatorPattern = regexp.MustCompile(`^(Null|(ForAllValues:|ForAnyValue:)?(String(Not)?(Equals(IgnoreCase)?|Like)|` +
		`(Numeric|Date)((Not)?Equals|(Less|Greater)Than(Equals)?)|Bool|BinaryEquals|(Not)?IpAddress|Arn(Not)?(Equals|Like))(IfExists)?)$`)
	harmlessIdentityAction = regexp.MustCompile(`^(sts:getcalleridentity$|iam:(get|list))`)
)

// roleGrant is what an action's session may do. Config.NewGrant makes one.
type roleGrant struct {
	RoleARN string           `yaml:"role_arn" doc:"The role to assume; not needed for MinIO."`
	Allow   []grantStatement `yaml:"allow" doc:"The statements of the session policy."`

	config   *Config
	compiled []compiledStatement
}

// grantStatement allows some IAM actions on some resources.
type grantStatement struct {
	Actions    []string                       `yaml:"actions" doc:"IAM actions, such as s3:GetObject."`
	Resources  []string                       `yaml:"resources" doc:"ARNs, with {placeholders} for arguments after the fifth colon."`
	Conditions map[string]map[string][]string `yaml:"conditions" doc:"Values by operator and key, as in IAM, with {placeholders} for arguments."`
}

type compiledStatement struct {
	actions    []string
	resources  []pattern
	conditions []compiledCondition
}

type compiledCondition struct {
	operator, key string
	values        []pattern
}

// rendered is a grant with its arguments filled in, as the audit log shows it.
type rendered struct {
	RoleARN    string      `json:"role_arn"`
	Statements []statement `json:"statements"`
}

// Compile checks the grant, and returns the arguments that it uses.
func (g *roleGrant) Compile(action *binding.Action) ([]string, error) {
	if g.config.Dialect == dialectMinIO {
		g.RoleARN = cmp.Or(g.RoleARN, minioRole)
	}
	if !rolePattern().MatchString(g.RoleARN) {
		return nil, setting.Errorf("role_arn", "%q is not a role; write one such as arn:aws:iam::111122223333:role/agent, with no argument in it", g.RoleARN)
	}
	if len(g.Allow) == 0 {
		return nil, setting.Errorf("allow", "is empty; list the actions and resources that the credential needs")
	}
	c := compiler{action: action, minio: g.config.Dialect == dialectMinIO}
	compiled := make([]compiledStatement, len(g.Allow))
	for i, s := range g.Allow {
		var err error
		if compiled[i], err = c.statement(fmt.Sprintf("allow[%d]", i), s); err != nil {
			return nil, err
		}
	}
	if _, _, err := g.config.sessionPolicy(shortest(compiled), time.Time{}); errors.Is(err, errNotSealed) {
		return nil, setting.Errorf("allow", "cannot meet require_deny: %s", notSealed)
	} else if err != nil {
		return nil, setting.Errorf("allow", "is over STS's limit of %d bytes for any arguments; split the action", maxSessionPolicy)
	}
	g.compiled = compiled
	slices.Sort(c.used)
	return slices.Compact(c.used), nil
}

// Render fills in the arguments, and refuses any that IAM would not read as plain text.
func (g *roleGrant) Render(args binding.Args) (json.RawMessage, error) {
	if g.compiled == nil {
		return nil, errors.New("the grant has not been compiled")
	}
	statements, err := fill(g.compiled, func(p pattern) ([]string, error) { return p.expand(args) })
	if err != nil {
		return nil, err
	}
	// Every deadline has the same length.
	if _, _, err := g.config.sessionPolicy(statements, time.Time{}); err != nil {
		return nil, err
	}
	// The agent chooses the arguments, so their length must not decide whether the lease gets the Deny.
	if !g.config.denyFits(statements) && g.config.denyFits(shortest(g.compiled)) {
		return nil, errCrowdsOutDeny
	}
	return json.Marshal(rendered{g.RoleARN, statements})
}

// SessionPolicy returns the document that STS would be sent, for what Render
// returned and a lease that expires at that time. The policy tools show it.
func (g *roleGrant) SessionPolicy(effective json.RawMessage, expires time.Time) (json.RawMessage, error) {
	var grant rendered
	if err := json.Unmarshal(effective, &grant); err != nil {
		return nil, err
	}
	text, _, err := g.config.sessionPolicy(grant.Statements, deadlineFor(expires))
	return json.RawMessage(text), err
}

// shortest returns the statements for the shortest arguments.
func shortest(compiled []compiledStatement) []statement {
	statements, _ := fill(compiled, func(p pattern) ([]string, error) { return []string{p.shortest()}, nil })
	return statements
}

// fill builds Allow statements with the texts that expand gives for each pattern.
func fill(compiled []compiledStatement, expand func(pattern) ([]string, error)) ([]statement, error) {
	var failed error
	expandAll := func(patterns []pattern) (all []string) {
		for _, p := range patterns {
			texts, err := expand(p)
			failed = cmp.Or(failed, err)
			all = append(all, texts...)
		}
		slices.Sort(all)
		return slices.Compact(all)
	}
	statements := make([]statement, len(compiled))
	for i, s := range compiled {
		filled := conditions{}
		for _, c := range s.conditions {
			if filled[c.operator] == nil {
				filled[c.operator] = map[string][]string{}
			}
			filled[c.operator][c.key] = expandAll(c.values)
		}
		statements[i] = statement{Effect: "Allow", Action: s.actions, Resource: expandAll(s.resources), Condition: filled}
	}
	return statements, failed
}

type compiler struct {
	action *binding.Action
	minio  bool
	used   []string
	// lists says, for each list argument, under which key the current statement uses it.
	lists map[string]string
}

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
			return compiled, setting.Errorf(at, "must be an IAM condition operator, such as StringEquals, with at least one key")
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
		return fmt.Errorf("%s could give the holder rights that outlive the lease; of sts and iam, a grant may have only sts:GetCallerIdentity, iam:Get… and iam:List…", name)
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
			return fmt.Errorf(`ForAllValues passes a request without the key, whatever the argument; add Null: {%q: "false"}`, key)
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
				return nil, setting.Errorf(item, "places the list {%s} a second time, which would mix its items; use a statement for each place, or a single value", name)
			}
			c.lists[name] = at
		}
		c.used = append(c.used, names...)
		patterns[i] = p
	}
	return patterns, nil
}
