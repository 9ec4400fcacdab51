package aws

import (
	"cmp"
	"context"
	"net/url"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	smithyendpoints "github.com/aws/smithy-go/endpoints"
)

// stsHost matches AWS's own addresses of STS: regional, FIPS, dual-stack, and those of VPC endpoints.
var stsHost = regexp.MustCompile(
	`(?i)(^|\.)sts(-fips)?\.([\w-]+\.)*(amazonaws\.com(\.cn)?|api\.aws|amazonwebservices\.com\.cn)\.?$`)

// sharedEndpoint returns the address of every service that has none of its own, as with MinIO or an emulator, or "".
// An endpoint that is one of STS's own addresses serves nothing else.
func (c *Config) sharedEndpoint() string {
	if u, err := url.Parse(c.Endpoint); err == nil && stsHost.MatchString(u.Hostname()) {
		return ""
	}
	return c.Endpoint
}

func (c *Config) stsEndpoint() string { return cmp.Or(c.STSEndpoint, c.Endpoint) }

func (c *Config) iamEndpoint() string { return cmp.Or(c.IAMEndpoint, c.sharedEndpoint()) }

// connection tells tools where to use a credential.
func (c *Config) connection() map[string]string {
	connection := map[string]string{"region": c.Region}
	if shared := c.sharedEndpoint(); shared != "" {
		connection["endpoint"] = shared
	}
	if c.S3Endpoint != "" {
		connection["s3_endpoint"] = c.S3Endpoint
	}
	return connection
}

// globalIAM keeps IAM's own signing region, which is one for each partition, when its address is given. The SDK would
// then sign for the configured region, and IAM refuses that.
type globalIAM struct{ next iam.EndpointResolverV2 }

func (g globalIAM) ResolveEndpoint(ctx context.Context, params iam.EndpointParameters) (smithyendpoints.Endpoint, error) {
	given := params.Endpoint
	params.Endpoint = nil
	endpoint, err := g.next.ResolveEndpoint(ctx, params)
	if err != nil || given == nil {
		return endpoint, err
	}
	address, err := url.Parse(*given)
	if err != nil {
		return endpoint, err
	}
	endpoint.URI = *address
	return endpoint, nil
}
