package aws

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

var (
	codePattern = lazy.Regexp(`^[A-Za-z.]{1,64}$`)
	errNoReply  = errors.New("no reply came in time")
)

// errorCode returns the code of an error that AWS sent, or "".
func errorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok && codePattern().MatchString(api.ErrorCode()) {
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
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s on %s: %w; check region, the endpoints and any proxy", call, role, errNoReply)
	}
	return fmt.Errorf("%s on %s: %s", call, role, causeOf(call, err))
}

func causeOf(call string, err error) string {
	switch code := errorCode(err); {
	case throttled(err):
		return code + ": AWS is limiting the rate of calls"
	case code == "AccessDenied" && call == "sts:AssumeRole":
		return code + ": the role must exist, and trust the issuer for sts:AssumeRole, " +
			"sts:TagSession and sts:SetSourceIdentity with the right external_id; see `issuer setup aws`"
	case code == "AccessDenied":
		return code + ": that permission is missing, or the role is in another account; see `issuer setup aws`"
	case code == "NoSuchEntity":
		return code + ": the issuer's own account has no such role; check role_arn"
	case code == "InvalidClientTokenId", code == "InvalidAccessKeyId", code == "SignatureDoesNotMatch",
		strings.HasPrefix(code, "ExpiredToken"):
		return code + ": the issuer's own keys are wrong or have expired; renew them, and check profile and credentials_file"
	case code == "RegionDisabledException":
		return code + ": activate STS for this region in the account's settings"
	case code != "":
		return code
	}
	if keys, ok := errors.AsType[keysError](err); ok {
		return keys.Error()
	}
	switch network := printable.NetworkCause(err); network.(type) { //nolint:errorlint // NetworkCause has unwrapped it.
	case nil:
		return "the reply was cut short or is not AWS's; check the endpoint"
	case *tls.CertificateVerificationError:
		return network.Error() + "; set ca_file if the endpoint has a private authority"
	case *net.OpError:
		return network.Error() + "; check region, the endpoints and any proxy"
	}
	return errNoReply.Error()
}
