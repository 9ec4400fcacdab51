package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	// maxReplyBytes is far above the largest reply, which is a role's inline policy.
	maxReplyBytes = 1 << 20
	// silenceLimit bounds each request, so that one that was lost is soon sent again.
	silenceLimit = 5 * time.Second
)

type backend struct {
	config Config
	env    backends.Env
	sts    *sts.Client
	iam    *iam.Client
	http   *http.Client

	// drift is how far AWS's clock was ahead of ours when it was last corrected.
	drift atomic.Int64
	// writing holds the roles whose policy a call of Revoke is writing now.
	writing sync.Map
	// decoded holds the last decodedState of each role.
	decoded sync.Map
	// wake makes the background loop reconcile now, without waiting for its interval.
	wake chan struct{}
	stop func()
}

func (b *backend) Close() error {
	b.stop()
	b.http.CloseIdleConnections()
	return nil
}

func (b *backend) connect(ctx context.Context) error {
	c := &b.config
	cfg, err := c.sdkConfig(ctx)
	if err != nil {
		return err
	}
	// The SDK may have added certificates to the client's transport.
	transport := cfg.HTTPClient.(*awshttp.BuildableClient).GetTransport()
	b.http = &http.Client{Transport: transport, Timeout: silenceLimit, CheckRedirect: setting.NoRedirects}
	cfg.Logger, cfg.HTTPClient = logging.Nop{}, boundedClient{b.http}
	b.sts = sts.NewFromConfig(cfg, func(o *sts.Options) {
		o.BaseEndpoint = cmp.Or(nilIfEmpty(c.stsEndpoint()), o.BaseEndpoint)
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxBackoff = 250 * time.Millisecond // A tool call is waiting.
			o.RateLimiter = ratelimit.None
		})
	})
	b.iam = iam.NewFromConfig(cfg, func(o *iam.Options) {
		o.BaseEndpoint = cmp.Or(nilIfEmpty(c.iamEndpoint()), o.BaseEndpoint)
		o.EndpointResolverV2 = globalIAM{iam.NewDefaultEndpointResolverV2()}
		// A retried write could overwrite a newer policy with an old one. reconcile backs off and rebuilds the
		// policy instead.
		o.Retryer, o.RetryMaxAttempts = sdk.NopRetryer{}, 0
	})
	return nil
}

func (c *Config) sdkConfig(ctx context.Context) (sdk.Config, error) {
	pool, err := c.CAFile.CertPool()
	if err != nil {
		return sdk.Config{}, fmt.Errorf("ca_file: %w", err)
	}
	client := awshttp.NewBuildableClient().WithTimeout(10 * time.Second).WithTransportOptions(func(t *http.Transport) {
		t.TLSClientConfig.RootCAs = pool
		t.MaxIdleConnsPerHost = 64
		t.ForceAttemptHTTP2 = false // HTTP/2 would go on using a connection on which a request has timed out.
	})
	if c.CredentialsFile != "" {
		keys := keyFile{c.CredentialsFile, cmp.Or(c.Profile, "default")}
		_, err := keys.Retrieve(ctx)
		return sdk.Config{Region: c.Region, HTTPClient: client, Credentials: keys}, err
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(c.Region), config.WithHTTPClient(client),
		config.WithSharedConfigProfile(c.Profile))
	if err != nil {
		return sdk.Config{}, fmt.Errorf("reading the AWS SDK's settings: %w", err)
	}
	cfg.Credentials = defaultChain{cfg.Credentials}
	return cfg, nil
}

// boundedClient limits the size of replies, because the SDK reads a reply of any size into memory. After a timeout it
// closes the idle connections, since what silenced one has probably broken them all.
type boundedClient struct{ next *http.Client }

func (c boundedClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.next.Do(req) //nolint:gosec // The operator names the address.
	if errors.Is(err, context.DeadlineExceeded) {
		c.next.CloseIdleConnections()
	}
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReplyBytes)
	}
	return resp, err
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
