package aws

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

var trailingComment = regexp.MustCompile(`(^|\s)[#;].*`)

// keysError is a failure to find the issuer's own keys, in words that are safe to show.
type keysError string

func (e keysError) Error() string { return string(e) }

// defaultChain is the SDK's default credential chain with its errors replaced, because they can quote what a
// credential process printed.
type defaultChain struct{ chain sdk.CredentialsProvider }

func (d defaultChain) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	keys, err := d.chain.Retrieve(ctx)
	if err != nil {
		return keys, keysError("the AWS SDK's default chain gave the issuer no credentials; " +
			"try `aws sts get-caller-identity` as the issuer's user, or set profile or credentials_file")
	}
	return keys, nil
}

// keyFile reads the keys from a file for every request, so that rotating them needs no restart. The SDK's own reader
// reads the file only once, and silently ignores a missing one.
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
	keys := sdk.Credentials{
		AccessKeyID: values["aws_access_key_id"], SecretAccessKey: values["aws_secret_access_key"],
		SessionToken: values["aws_session_token"],
	}
	if !keys.HasKeys() {
		return sdk.Credentials{}, keysError(fmt.Sprintf("credentials_file: "+
			"%s needs aws_access_key_id and aws_secret_access_key under [%s]", k.file, k.profile))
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
