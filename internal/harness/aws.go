package harness

import (
	"context"
	"fmt"
	"io"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
)

// AWSCredentialProcess writes the aws tool's keys as the credential_process of the AWS CLI and SDKs must.
func AWSCredentialProcess(ctx context.Context, out io.Writer) error {
	d, err := fetchDelivery(ctx, broker.Use{Tool: "aws"})
	if err != nil {
		return err
	}
	text, err := d.awsKeys()
	if err == nil {
		_, err = fmt.Fprintln(out, text)
	}
	return err
}

// awsKeys returns what AWSCredentialProcess writes for a lease.
func awsKeys(lease *client.Lease) (string, error) {
	d, err := deliveryOf(lease)
	if err != nil {
		return "", err
	}
	return d.awsKeys()
}

func (d delivery) awsKeys() (string, error) {
	if !d.hasAWSKeys() {
		return "", fmt.Errorf("the tool map gives aws an action of a %s backend", d.backendType)
	}
	return d.secretText(), nil
}
