package aws

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/awstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// issueFor mints a lease of a grant that has the argument key.
func (f *fixture) issueFor(b *backend, key string, allow ...grantStatement) lease {
	f.t.Helper()
	action, err := compile(f.config, f.role, keyArg, allow...)
	expect.OK(f.t, err)
	return issue(f.t, b, subject(action, key, f.Now).Request(f.t))
}

func TestABucketPolicyCannotWidenAGrant(t *testing.T) {
	for _, scoped := range []bool{false, true} {
		f := newFixture(t)
		f.config.ScopedCredentials = scoped
		f.aws.SetRole(awstest.Role{ARN: f.role, ResourcePolicy: awstest.AllowAll})
		keys := f.issueFor(f.open(), "2026/", getObject(reports+"/{key}*"), listFolder()).keys()
		const key = "arn:aws:kms:eu-west-1:111122223333:key/managed"
		expect.OK(t, f.aws.Try(keys, "s3:GetObject", report))
		expect.OK(t, f.aws.Try(keys, "s3:ListBucket", reports, "s3:prefix", "2026/"))
		expect.OK(t, f.aws.Try(keys, "kms:Decrypt", key, "kms:ViaService", "s3.eu-west-1.amazonaws.com"))
		for _, outside := range [][]string{
			{"s3:DeleteObject", report}, {"s3:GetObject", reports + "/2025/q1.csv"}, {"kms:Decrypt", key},
			{"s3:ListBucket", reports, "s3:prefix", "2025/"}, {"s3:ListBucket", reports}, {"s3:ListBucket", reports + "2", "s3:prefix", "2026/"},
		} {
			expect.Error(t, f.aws.Try(keys, outside[0], outside[1], outside[2:]...), "explicit deny")
		}
	}
}

// The stand-in judges each request three times: under the Allow statements alone, under the whole policy, and under the
// whole policy where a resource policy allows everything.
func TestTheDenyTakesNothingThatWasGranted(t *testing.T) {
	f := newFixture(t)
	const wide, plain = awstest.RoleARN + "-wide", awstest.RoleARN + "-plain"
	f.aws.SetRole(awstest.Role{ARN: wide, ResourcePolicy: awstest.AllowAll})
	f.quiet()
	b := f.open()
	some := func(values ...string) *rapid.Generator[[]string] {
		return rapid.SliceOfN(rapid.SampledFrom(values), 1, 2)
	}
	grants := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) statement {
		s := statement{
			Effect: "Allow", Action: some("s3:GetObject", "s3:getobject", "s3:Get*", "s3:*Object", "s3:PutObject", "s3:*").Draw(t, "actions"),
			Resource: some(reports+"/a", reports+"/b", reports+"/*", "*").Draw(t, "resources"),
		}
		operators := []string{"", "", "StringEquals", "StringNotLike", "StringEqualsIfExists", "ForAllValues:StringEquals", "ForAnyValue:StringNotEquals"}
		if operator := rapid.SampledFrom(operators).Draw(t, "operator"); operator != "" {
			s.Condition = conditions{operator: {"s3:k": some("x", "y").Draw(t, "values")}}
		}
		return s
	}), 1, 3)
	rapid.Check(t, func(rt *rapid.T) {
		allow := grants.Draw(rt, "grant")
		f.aws.SetRole(awstest.Role{ARN: plain, Policy: document(allow...)})
		mint := func(role string, allow ...statement) awstest.Keys {
			req := f.request()
			req.Grant, _ = json.Marshal(rendered{role, allow})
			return issue(t, b, req).keys()
		}
		reference := mint(plain, statement{Effect: "Allow", Action: []string{"s3:*"}, Resource: []string{"*"}})
		narrow, widened := mint(f.role, allow...), mint(wide, allow...)
		_, sealed, _ := f.config.sessionPolicy(allow, time.Time{})
		for _, action := range []string{"s3:GetObject", "s3:GetObjectAcl", "s3:PutObject", "s3:DeleteObject", "sqs:SendMessage"} {
			for _, resource := range []string{reports + "/a", reports + "/b", reports + "/c", reports + "2/a"} {
				for _, context := range [][]string{nil, {"s3:k", "x"}, {"s3:k", "y"}, {"s3:k", "z"}} {
					allowed := func(keys awstest.Keys) bool { return f.aws.Try(keys, action, resource, context...) == nil }
					if want := allowed(reference); allowed(narrow) != want || sealed && allowed(widened) != want {
						rt.Fatalf("%s on %s with %v: granted is %v, and sealed %v", action, resource, context, want, sealed)
					}
				}
			}
		}
	})
}

func TestAnArgumentCannotCrowdOutTheDeny(t *testing.T) {
	f := newFixture(t)
	f.aws.SetRole(awstest.Role{ARN: f.role, ResourcePolicy: awstest.AllowAll})
	exact, inexact := getObject(reports+"/{key}"), getObject(reports+"/{key}")
	inexact.Conditions = conditions{"BoolIfExists": {"aws:SecureTransport": {"true"}}}
	for _, allow := range []grantStatement{exact, inexact} {
		key := strings.Repeat("x", 600)
		keys := f.issueFor(f.open(), key, allow).keys()
		expect.OK(t, f.aws.Try(keys, "s3:GetObject", reports+"/"+key))
		expect.Error(t, f.aws.Try(keys, "s3:GetObject", report), "explicit deny")

		action, err := compile(f.config, f.role, keyArg, allow)
		expect.OK(t, err)
		_, err = action.Grant.Render(binding.Args{"key": strings.Repeat("x", 800)})
		expect.Error(t, err, "shorten the arguments")
	}

	// No value of this enum leaves room, so the agent has no choice that would keep the Deny.
	long := strings.Repeat("x", 900)
	action, err := compile(f.config, f.role, []binding.Arg{{Name: "key", Type: binding.Enum, Values: []string{long}}}, exact)
	expect.OK(t, err)
	_, err = action.Grant.Render(binding.Args{"key": long})
	expect.OK(t, err)
}

func TestADenyThatDoesNotFit(t *testing.T) {
	f := newFixture(t)
	f.aws.SetRole(awstest.Role{ARN: f.role, ResourcePolicy: awstest.AllowAll})
	long := strings.Repeat("x", 900)
	keys := f.issueFor(f.open(), "a", getObject(reports+"/"+long+"/{key}")).keys()
	expect.OK(t, f.aws.Try(keys, "s3:GetObject", reports+"/"+long+"/a"))
	expect.Error(t, f.aws.Try(keys, "s3:DeleteObject", report), "explicit deny")

	large, err := compile(f.config, f.role, nil, getObject(reports+"/"+long))
	expect.OK(t, err)
	warned := func(action backends.Action) bool {
		return slices.ContainsFunc(f.open().Check(t.Context(), []backends.Action{action}), func(found backends.Finding) bool { return found.Message == incompleteDeny })
	}
	if !warned(large) || warned(readReport(t, f.config, f.role)) {
		t.Error("check must warn of the large grant alone")
	}

	b, refusals := f.open(), 1
	f.aws.Intercept(func(string) string {
		if refusals--; refusals >= 0 {
			return "PackedPolicyTooLarge"
		}
		return ""
	})
	req := f.request()
	req.Call.Args = binding.Args{"key": strings.Repeat("x", shortArguments)}
	_, err = b.Issue(t.Context(), req)
	expect.Error(t, err, "fewer or shorter")
	req.Call.Args, refusals = binding.Args{"key": "2026/q1.csv"}, 1
	if !f.works(issue(t, b, req)) {
		t.Error("a call with short arguments that fits a token only without the Deny was not minted")
	}

	f.config.RequireDeny = true
	_, err = compile(f.config, f.role, nil, getObject(reports+"/"+long))
	expect.Error(t, err, "require_deny")
	_, err = readReport(t, f.config, f.role).Grant.Render(binding.Args{"key": long})
	expect.Error(t, err, "require_deny")
	if !f.works(f.issue(f.open())) {
		t.Error("require_deny refused a short argument")
	}
}

func TestAnActionThatOutlivesItsSessionIsACaveat(t *testing.T) {
	f := newFixture(t)
	b := f.open()
	for action, want := range map[string]string{"rds-db:connect": "rds-db:connect", "ecr:Get*": "ecr:GetAuthorizationToken", "s3:*": "", "ecr:ListImages": ""} {
		l, caveat := f.issueFor(b, "a", grantStatement{Actions: []string{action}, Resources: []string{"*"}}), ""
		l.rev.Caveat = func(sentence string) { caveat = sentence }
		f.wantEnd(backends.Accepted, b, l)
		if !strings.Contains(caveat, want) || want == "" && caveat != "" {
			t.Errorf("%s has the caveat %q", action, caveat)
		}
	}
}

func TestAProviderNamedAWS(t *testing.T) {
	f := newFixture(t)
	req := f.request()
	req.Principal, req.Agents = "aws:alice", []string{"awsbots:mailbot"}
	s := f.aws.Session(issue(t, f.open(), req).keys())
	if s.Tags["jit:principal"] != "aws+3Aalice" || s.Tags["jit:agent"] != "awsbots:mailbot" || s.SourceIdentity != "aws=alice" {
		t.Errorf("the tags are %v, and the source identity %s", s.Tags, s.SourceIdentity)
	}
}
