package aws

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
)

const noEarlyEnd = "a lease that is ended early stays revoking, and its credential works, until valid_until"

// Check assumes each role, and writes and removes a Deny that matches nobody.
func (b *backend) Check(ctx context.Context, actions []backends.Action) []backends.Finding {
	var findings []backends.Finding
	warn := func(format string, args ...any) {
		findings = append(findings, backends.Finding{Message: fmt.Sprintf(format, args...)})
	}
	if b.config.Dialect == dialectMinIO {
		warn("MinIO cannot revoke one session: %s; keep the actions' ttl short", noEarlyEnd)
	} else if b.config.Revocation == revokeByDeadline {
		warn("revocation is set to deadline: %s; keep the actions' ttl short", noEarlyEnd)
	}
	if b.config.ScopedCredentials {
		warn("scoped_credentials has never been run against AWS; turn it off if minting fails")
	}
	grants, err := grantsByRole(actions)
	if err != nil {
		return append(findings, backends.Finding{Fatal: true, Message: err.Error()})
	}
	for _, action := range actions {
		findings = append(findings, b.checkGrant(action.Name, action.Grant.(*roleGrant))...)
	}
	for _, role := range slices.Sorted(maps.Keys(grants)) {
		if err := b.checkTrust(ctx, role); err != nil {
			findings = append(findings, backends.Finding{Fatal: true, Message: err.Error()})
		} else if b.config.Revocation == revokeByDeny {
			if err := b.checkWritable(ctx, role, warn); err != nil {
				warn("%v; until that is fixed, %s", err, noEarlyEnd)
			}
		}
	}
	if drift := time.Duration(b.drift.Load()); drift != 0 {
		warn("AWS's clock and this host's differ by %v; deadlines allow for it, but synchronise the host's clock",
			drift.Abs())
	}
	return findings
}

// checkGrant warns of what a grant cannot promise, even for the shortest arguments.
func (b *backend) checkGrant(action string, grant *roleGrant) (findings []backends.Finding) {
	allow := shortest(grant.compiled)
	if _, denyComplete, _ := b.config.sessionPolicy(allow, time.Time{}); !denyComplete && b.config.Dialect == dialectAWS {
		findings = append(findings, backends.Finding{Action: action, Message: incompleteDeny})
	}
	if lasting := lastingAction(allow); lasting != "" {
		findings = append(findings,
			backends.Finding{Action: action, Message: "its receipts will have a caveat: " + lastingCaveat(lasting)})
	}
	return findings
}

func grantsByRole(actions []backends.Action) (map[string][]*roleGrant, error) {
	grants := map[string][]*roleGrant{}
	for _, action := range actions {
		grant, ok := action.Grant.(*roleGrant)
		if !ok || grant.compiled == nil {
			return nil, errors.New("the action " + action.Name + " has no compiled AWS grant")
		}
		grants[grant.RoleARN] = append(grants[grant.RoleARN], grant)
	}
	return grants, nil
}

// checkTrust tests that the role trusts the issuer, by minting a session that is already past its deadline and so
// can do nothing.
func (b *backend) checkTrust(ctx context.Context, role string) error {
	name := "check" + strings.ToLower(rand.Text()[:15])
	req := backends.Request{
		Lease: name, Session: name, Principal: "issuer:check", Agents: []string{"issuer:check"},
		Call: binding.Call{Type: "check"},
	}
	partition := strings.Split(role, ":")[1]
	object := "arn:" + partition + ":s3:::" + name + "/nothing"
	grant := rendered{role, []statement{{Effect: "Allow", Action: []string{"s3:GetObject"}, Resource: []string{object}}}}
	_, err := b.assume(ctx, req, grant, b.env.Now().Add(-time.Hour))
	return err
}

func (b *backend) checkWritable(ctx context.Context, role string, warn func(string, ...any)) error {
	const probe = policyPrefix + "check"
	found, err := b.getRole(ctx, role)
	if err != nil {
		return err
	}
	if found.PermissionsBoundary == nil {
		warn("%s has no permissions boundary, so whoever holds the issuer's keys can give it any right; "+
			"attach the one from `issuer setup aws`", role)
	}
	_, room, err := b.readPolicies(ctx, role, probe)
	if err != nil {
		return err
	}
	nobody := denyRequest{Lease: strings.Repeat("-", 20)}.terms()[leaseLevel]
	if room < maxInlinePolicies/2 {
		warn("the inline policies of %s leave room for only %d more revocations at a time; "+
			"move its permissions to managed policies", role, max(room-emptyPolicySize(), 0)/nobody.size())
	}
	// Unlike reconcile, a check makes no later attempt, and its policy cannot become outdated, so the SDK may retry.
	withRetries := func(o *iam.Options) { o.Retryer = retry.NewStandard() }
	if err := b.writePolicy(ctx, role, probe, denied{nobody: {}}.document(), withRetries); err != nil {
		return err
	}
	return b.writePolicy(ctx, role, probe, "", withRetries)
}
