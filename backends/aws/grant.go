package aws

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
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
		return nil, setting.Errorf("role_arn", "%q is not a role; "+
			"write one such as arn:aws:iam::111122223333:role/agent, with no argument in it", g.RoleARN)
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
	if _, _, err := g.config.sessionPolicy(shortest(compiled), time.Time{}); errors.Is(err, errIncompleteDeny) {
		return nil, setting.Errorf("allow", "cannot meet require_deny: %s", incompleteDeny)
	} else if err != nil {
		return nil, setting.Errorf("allow", "is over STS's limit of %d bytes for any arguments; split the action",
			maxSessionPolicy)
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
		return nil, errNoRoomForDeny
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
