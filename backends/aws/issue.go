package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// STS's bounds on a session's duration. An hour is the most that it gives a caller that is itself a role.
	shortestSession = 15 * time.Minute
	longestSession  = time.Hour
	// clockSlack is the difference between AWS's clock and ours that is tolerated without a correction.
	clockSlack = time.Second
	// shortArguments is the size in bytes up to which a call's arguments are not blamed when STS's token has no room
	// for the Deny. Refusing such calls would leave some grants with no call that works.
	shortArguments = 256
)

// handle is what Revoke needs. Its times are on the issuer's clock.
type handle struct {
	Role     string    `json:"role"`
	Deadline time.Time `json:"deadline"`
	// Dead is when AWS's clock is sure to have passed the deadline.
	Dead time.Time `json:"dead"`
	// Lasting is one of the lastingActions, if the grant has any.
	Lasting string `json:"lasting,omitempty"`
}

// session is the outcome of one AssumeRole.
type session struct {
	name string
	keys *types.Credentials
	dead time.Time
	// clockMismatch says that the deadline in the policy was computed with a wrong drift.
	clockMismatch bool
}

// Issue never calls Record. If it fails after STS has made a session, nobody has that session's keys, and they
// lapse.
func (b *backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	var grant rendered
	if err := json.Unmarshal(req.Grant, &grant); err != nil {
		return backends.Credential{}, fmt.Errorf("reading the grant: %w", err)
	}
	if req.ExpiresAt.Sub(b.env.Now()) > longestSession+clockSlack {
		return backends.Credential{}, &backends.RefusedError{Reason: "an AWS lease lasts 1h at most, " +
			"which is STS's limit when one role assumes another; ask for a shorter ttl"}
	}
	deadline := deadlineFor(req.ExpiresAt)
	s, err := b.assume(ctx, req, grant, deadline)
	if err == nil && s.clockMismatch {
		s, err = b.assume(ctx, req, grant, deadline)
	}
	if err == nil && b.config.ScopedCredentials {
		s.keys, err = b.shorten(ctx, req.Lease, grant.RoleARN, s.keys, deadline)
	}
	if err != nil {
		return backends.Credential{}, err
	}
	validUntil := deadline
	if s.clockMismatch {
		validUntil = s.dead
	}
	encoded, err := json.Marshal(handle{
		Role: grant.RoleARN, Deadline: validUntil, Dead: s.dead, Lasting: lastingAction(grant.Statements),
	})
	return backends.Credential{
		Fields: map[string]secret.Value{
			"access_key_id":     secret.New(*s.keys.AccessKeyId),
			"secret_access_key": secret.New(*s.keys.SecretAccessKey),
			"session_token":     secret.New(*s.keys.SessionToken),
		},
		Connection: b.config.connection(), Name: s.name, Handle: encoded, ValidUntil: validUntil,
	}, err
}

// assume calls AssumeRole. It converts the deadline to AWS's clock with the last known drift, and measures the drift
// again from the reply's Date header.
func (b *backend) assume(ctx context.Context, req backends.Request, grant rendered, deadline time.Time) (session, error) {
	drift := time.Duration(b.drift.Load())
	policy, denyComplete, err := b.config.sessionPolicy(grant.Statements, deadline.Add(drift))
	if err != nil {
		return session{}, &backends.RefusedError{Reason: err.Error()}
	}
	sent := b.env.Now()
	in := &sts.AssumeRoleInput{
		RoleArn:         &grant.RoleARN,
		RoleSessionName: &req.Lease,
		Policy:          &policy,
		DurationSeconds: seconds(max(deadline.Sub(sent), shortestSession)),
		ExternalId:      nilIfEmpty(b.config.ExternalID),
		SourceIdentity:  new(sourceIdentity(req.Principal)),
		Tags:            sessionTags(req),
	}
	out, err := b.sts.AssumeRole(ctx, in)
	if errorCode(err) == "PackedPolicyTooLarge" && !b.config.RequireDeny {
		if len(req.Call.Args.String()) > shortArguments && b.config.denyFits(grant.Statements) {
			// Shorter arguments might have kept the Deny, and an agent must not be able to shed it.
			return session{}, b.mintError("sts:AssumeRole", grant.RoleARN, err)
		}
		// Only STS knows how much a token holds. The grant may fit without the Deny of what is outside it.
		minimal, _ := b.config.allowUntil(grant.Statements, deadline.Add(drift)) // It is part of the policy above.
		in.Policy, denyComplete = new(document(minimal...)), false
		out, err = b.sts.AssumeRole(ctx, in)
	}
	if err != nil {
		return session{}, b.mintError("sts:AssumeRole", grant.RoleARN, err)
	}
	if !denyComplete && b.config.Dialect == dialectAWS {
		b.env.Log.Warn(incompleteDeny, "lease", req.Lease, "action", req.Call.Type)
	}
	s := session{name: req.Lease, keys: out.Credentials, dead: deadline.Add(clockSlack)}
	if out.AssumedRoleUser != nil && sdk.ToString(out.AssumedRoleUser.Arn) != "" {
		s.name = *out.AssumedRoleUser.Arn
	}
	if date, ok := middleware.GetServerTime(out.ResultMetadata); ok {
		// The date is truncated to a second, and was read at some moment during the call, so the true drift lies
		// between these two.
		least, most := date.Sub(b.env.Now()), date.Add(time.Second).Sub(sent)
		s.dead = s.dead.Add(max(drift-least, 0))
		s.clockMismatch = drift < least-clockSlack || drift > most+clockSlack
		if s.clockMismatch {
			b.drift.Store(int64(least.Round(time.Second)))
			b.env.Log.Warn("AWS's clock differs from this host's; deadlines are adjusted",
				"ahead_by", least.Round(time.Second))
		}
	}
	return s, checkKeys(s.keys)
}

// shorten exchanges a session's keys for ones that STS itself expires at the deadline.
func (b *backend) shorten(
	ctx context.Context, lease, role string, keys *types.Credentials, deadline time.Time,
) (*types.Credentials, error) {
	life := deadline.Sub(b.env.Now())
	if life > shortestSession-time.Minute {
		return keys, nil // STS refuses a duration beyond what the session has left.
	}
	out, err := b.sts.GetScopedCredentials(ctx,
		&sts.GetScopedCredentialsInput{DurationSeconds: seconds(life), ScopedSessionDescription: new("lease " + lease)},
		func(o *sts.Options) {
			o.Credentials = credentials.NewStaticCredentialsProvider(*keys.AccessKeyId, *keys.SecretAccessKey,
				*keys.SessionToken)
		})
	if err != nil {
		return nil, b.mintError("sts:GetScopedCredentials", role, err)
	}
	return out.Credentials, checkKeys(out.Credentials)
}

func seconds(life time.Duration) *int32 {
	life = min(max(life, time.Second), longestSession)
	return new(int32((life + time.Second - 1) / time.Second)) //nolint:gosec // 3600 at most.
}

func checkKeys(keys *types.Credentials) error {
	if keys == nil || sdk.ToString(keys.AccessKeyId) == "" || sdk.ToString(keys.SecretAccessKey) == "" ||
		sdk.ToString(keys.SessionToken) == "" {
		return errors.New("STS's reply holds no credentials; check the endpoint")
	}
	return nil
}

func (b *backend) mintError(call, role string, err error) error {
	explained := explain(call, role, err)
	if throttled(err) {
		return &backends.RetryError{At: b.env.Now().Add(time.Second), Reason: explained.Error()}
	}
	switch errorCode(err) {
	case "PackedPolicyTooLarge":
		return &backends.RefusedError{Reason: "the session policy and tags together are too large for an STS token; " +
			"ask for fewer or shorter values at once"}
	case "MalformedPolicyDocument", "InvalidParameterValue", "ValidationError":
		return &backends.RefusedError{Reason: explained.Error() + ": STS does not accept this grant; " +
			"its actions, resources or condition keys need correcting"}
	}
	return explained
}
