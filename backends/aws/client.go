package aws

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

// maxReplyBytes is far above the largest reply, which is a role's inline policy.
const maxReplyBytes = 1 << 20

func (b *backend) connect(ctx context.Context) error {
	c := &b.config
	cfg, err := c.sdkConfig(ctx)
	if err != nil {
		return err
	}
	cfg.Logger, cfg.HTTPClient = logging.Nop{}, boundedClient{cfg.HTTPClient}
	b.sts = sts.NewFromConfig(cfg, func(o *sts.Options) {
		o.BaseEndpoint = cmp.Or(optional(c.Endpoint), o.BaseEndpoint)
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxBackoff = 250 * time.Millisecond // A tool call is waiting.
			o.RateLimiter = ratelimit.None
		})
	})
	b.iam = iam.NewFromConfig(cfg, func(o *iam.Options) {
		o.BaseEndpoint = cmp.Or(optional(c.IAMEndpoint), optional(c.Endpoint), o.BaseEndpoint)
		// A repeated write could carry an old document. The writer backs off and rebuilds instead.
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
	})
	if c.CredentialsFile != "" {
		keys := keyFile{c.CredentialsFile, cmp.Or(c.Profile, "default")}
		_, err := keys.Retrieve(ctx)
		return sdk.Config{Region: c.Region, HTTPClient: client, Credentials: keys}, err
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(c.Region), config.WithHTTPClient(client), config.WithSharedConfigProfile(c.Profile))
	if err != nil {
		return sdk.Config{}, fmt.Errorf("reading the AWS SDK's settings: %w", err)
	}
	cfg.Credentials = defaultChain{cfg.Credentials}
	return cfg, nil
}

// boundedClient cuts replies short, since the SDK reads one of any size into memory.
type boundedClient struct{ next sdk.HTTPClient }

func (c boundedClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.next.Do(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReplyBytes)
	}
	return resp, err
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// keysError is a failure to find the issuer's own keys, in words that are safe to show.
type keysError string

func (e keysError) Error() string { return string(e) }

// defaultChain drops the chain's errors, which can quote what a credential process printed.
type defaultChain struct{ chain sdk.CredentialsProvider }

func (d defaultChain) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	keys, err := d.chain.Retrieve(ctx)
	if err != nil {
		return keys, keysError("the AWS SDK's default chain gave the issuer no credentials; try `aws sts get-caller-identity` as the issuer's user, or set profile or credentials_file")
	}
	return keys, nil
}

// keyFile reads keys for every request, so that rotating them needs no restart. The
// SDK's own reader reads once, and passes over a file that is missing.
type keyFile struct {
	file    setting.File
	profile string
}

func (k keyFile) Retrieve(context.Context) (sdk.Credentials, error) {
	data, err := k.file.Read()
	if err != nil {
		return sdk.Credentials{}, keysError("credentials_file: " + err.Error())
	}
	values := readProfile(string(data), k.profile)
	keys := sdk.Credentials{AccessKeyID: values["aws_access_key_id"], SecretAccessKey: values["aws_secret_access_key"], SessionToken: values["aws_session_token"]}
	if !keys.HasKeys() {
		return sdk.Credentials{}, keysError(fmt.Sprintf("credentials_file: %s needs aws_access_key_id and aws_secret_access_key under [%s]", k.file, k.profile))
	}
	return keys, nil
}

func readProfile(text, profile string) map[string]string {
	values := map[string]string{}
	inside := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(trailingComment.ReplaceAllString(line, ""))
		if header, ok := strings.CutPrefix(line, "["); ok {
			inside = strings.TrimSpace(strings.TrimSuffix(header, "]")) == profile
		} else if key, value, ok := strings.Cut(line, "="); ok && inside {
			values[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
		}
	}
	return values
}

var (
	trailingComment = regexp.MustCompile(`(^|\s)[#;].*`)
	codePattern     = regexp.MustCompile(`^[A-Za-z.]{1,64}$`)
)

// errorCode returns the code of an error that AWS sent, or "".
func errorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok && codePattern.MatchString(api.ErrorCode()) {
		return api.ErrorCode()
	}
	return ""
}

func throttled(err error) bool {
	_, found := retry.DefaultThrottleErrorCodes[errorCode(err)]
	return found
}

// explain describes a failed call without quoting the reply, which can echo the signed request.
func explain(call, role string, err error) error {
	return fmt.Errorf("%s on %s: %s", call, role, cause(call, err))
}

func cause(call string, err error) string {
	switch code := errorCode(err); {
	case throttled(err):
		return code + ": AWS is limiting the rate of calls"
	case code == "AccessDenied" && call == "sts:AssumeRole":
		return code + ": the role must exist, and trust the issuer for sts:AssumeRole, sts:TagSession and sts:SetSourceIdentity with the right external_id; see `issuer setup aws`"
	case code == "AccessDenied":
		return code + ": that permission is missing, or the role is in another account; see `issuer setup aws`"
	case code == "NoSuchEntity":
		return code + ": the issuer's own account has no such role"
	case code == "InvalidClientTokenId", code == "InvalidAccessKeyId", code == "SignatureDoesNotMatch", strings.HasPrefix(code, "ExpiredToken"):
		return code + ": the issuer's own keys are wrong or have expired"
	case code == "RegionDisabledException":
		return code + ": activate STS for this region in the account's settings"
	case code != "":
		return code
	}
	if keys, ok := errors.AsType[keysError](err); ok {
		return keys.Error()
	}
	if cert, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cert.Error() + "; set ca_file if the endpoint has a private authority"
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Error()
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return "no reply came in time"
	}
	return "the reply was cut short or is not AWS's; check the endpoint"
}
