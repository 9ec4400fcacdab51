// Package aws mints an STS session for each lease, on AWS or an S3-compatible store.
//
// The session's policy holds the grant and a deadline, so the credential stops working on time even if the issuer is
// down. AWS has no call that revokes a session. To end one sooner, the backend adds a Deny for it to an inline
// policy of the role, and reports the lease as ended only once IAM shows that Deny and it has had time to propagate.
//
// Revoke stores a denyRequest in the ledger (ledger.go). One replica at a time then rebuilds the role's policy from
// all the requests (reconcile.go), and fits them into IAM's size limit (deny.go).
package aws

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	dialectAWS   = "aws"
	dialectMinIO = "minio"

	revokeByDeny     = "deny"
	revokeByDeadline = "deadline"
)

var (
	regionPattern     = lazy.Regexp(`^[a-z0-9][a-z0-9-]{0,62}$`)
	externalIDPattern = regexp.MustCompile(`^[\w+=,.@:/-]{2,}$`)
)

// Config is the section of a backend whose type is aws.
type Config struct {
	Region            string        `yaml:"region" doc:"The region whose STS endpoint mints, such as eu-west-1; us-east-1 by default for MinIO."`
	Dialect           string        `yaml:"dialect" doc:"aws (the default), or minio for an S3-compatible store that has AssumeRole and no IAM."`
	Endpoint          string        `yaml:"endpoint" doc:"One URL for every service, for the issuer and its clients, as with MinIO or an emulator."`
	STSEndpoint       string        `yaml:"sts_endpoint" doc:"The URL of STS alone, such as a VPC or FIPS address."`
	S3Endpoint        string        `yaml:"s3_endpoint" doc:"The URL of S3 alone, which clients are told to use."`
	IAMEndpoint       string        `yaml:"iam_endpoint" doc:"The URL of IAM."`
	CAFile            setting.File  `yaml:"ca_file" doc:"PEM certificates to trust for those endpoints, instead of the system's."`
	AllowPlainHTTP    bool          `yaml:"allow_plain_http" doc:"Allow http:// endpoints off loopback."`
	Profile           string        `yaml:"profile" doc:"The profile that holds the issuer's own credentials."`
	CredentialsFile   setting.File  `yaml:"credentials_file" doc:"A file of keys in the form of ~/.aws/credentials, used instead of the SDK's default chain."`
	ExternalID        string        `yaml:"external_id" doc:"The external id that the roles' trust policies ask for."`
	Revocation        string        `yaml:"revocation" doc:"deny (the default on AWS) writes a Deny to the role; deadline never calls IAM, and waits for the credential to lapse."`
	PropagationDelay  time.Duration `yaml:"propagation_delay" doc:"How long after IAM takes a Deny the lease is reported as ended; 10s by default."`
	ReconcileInterval time.Duration `yaml:"reconcile_interval" doc:"How often a role that has revocations is compared with the store, repaired and pruned; 30s by default."`
	RequireDeny       bool          `yaml:"require_deny" doc:"Refuse a call whose session policy cannot also deny all that is outside its grant; by default that is a warning."`
	ScopedCredentials bool          `yaml:"scoped_credentials" doc:"Also shorten each session with GetScopedCredentials, which has never been run against AWS."`
}

// Validate checks the section and fills in its defaults.
func (c *Config) Validate() error {
	c.Dialect = cmp.Or(c.Dialect, dialectAWS)
	if c.Dialect == dialectMinIO {
		c.Region = cmp.Or(c.Region, "us-east-1")
		c.Revocation = cmp.Or(c.Revocation, revokeByDeadline)
	}
	c.Revocation = cmp.Or(c.Revocation, revokeByDeny)
	c.PropagationDelay = cmp.Or(c.PropagationDelay, 10*time.Second)
	c.ReconcileInterval = cmp.Or(c.ReconcileInterval, 30*time.Second)

	switch {
	case c.Dialect != dialectAWS && c.Dialect != dialectMinIO:
		return setting.Errorf("dialect", "%q is not a dialect; write aws or minio", c.Dialect)
	case c.Region == "":
		return setting.Errorf("region", "is missing; write one such as eu-west-1")
	case !regionPattern().MatchString(c.Region) || c.Region == "aws-global":
		return setting.Errorf("region", "%q is not a region; write one such as eu-west-1", c.Region)
	case c.Revocation != revokeByDeny && c.Revocation != revokeByDeadline:
		return setting.Errorf("revocation", "%q is not a way to revoke; write deny or deadline", c.Revocation)
	case c.ExternalID != "" && (!externalIDPattern.MatchString(c.ExternalID) || len(c.ExternalID) > 1224):
		return setting.Errorf("external_id", "must be 2 to 1224 letters, digits or characters of _+=,.@:/-")
	case c.PropagationDelay < 0 || c.PropagationDelay > time.Hour:
		return setting.Errorf("propagation_delay", "%v is out of range; write up to 1h", c.PropagationDelay)
	case c.ReconcileInterval < 0 || c.ReconcileInterval > time.Hour:
		return setting.Errorf("reconcile_interval", "%v is out of range; write up to 1h", c.ReconcileInterval)
	}
	if err := c.validateMinIO(); err != nil {
		return err
	}
	for _, address := range []struct{ key, url string }{
		{"endpoint", c.Endpoint}, {"sts_endpoint", c.STSEndpoint}, {"iam_endpoint", c.IAMEndpoint},
		{"s3_endpoint", c.S3Endpoint},
	} {
		if err := setting.CheckURL(address.key, address.url, c.AllowPlainHTTP); address.url != "" && err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) validateMinIO() error {
	switch {
	case c.Dialect != dialectMinIO:
		return nil
	case c.Endpoint == "":
		return setting.Errorf("endpoint", "is missing; write the store's URL")
	case c.Revocation != revokeByDeadline:
		return setting.Errorf("revocation", "MinIO cannot deny one session; write deadline, or leave it out")
	case c.IAMEndpoint != "":
		return setting.Errorf("iam_endpoint", "MinIO has no IAM; leave it out")
	case c.RequireDeny:
		return setting.Errorf("require_deny", "MinIO has no NotAction to write that Deny with; leave it out")
	case c.ScopedCredentials:
		return setting.Errorf("scoped_credentials", "MinIO has no GetScopedCredentials; leave it out")
	}
	return nil
}

// NewGrant returns an empty grant for this backend's dialect.
func (c *Config) NewGrant() backends.Grant { return &roleGrant{config: c} }

// Open returns the backend without waiting for AWS.
func (c *Config) Open(ctx context.Context, env backends.Env) (backends.Backend, error) {
	b := &backend{config: *c, env: env}
	if err := b.config.Validate(); err != nil {
		return nil, err
	}
	if err := b.connect(ctx); err != nil {
		return nil, err
	}
	b.startReconciling(ctx)
	return b, nil
}
