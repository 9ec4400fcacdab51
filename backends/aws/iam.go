package aws

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
)

// getRole reads the role, and makes sure that IAM and STS mean the same one. IAM takes only a name and looks in the
// caller's account, where a Deny on another role of that name would revoke nothing.
func (b *backend) getRole(ctx context.Context, role string) (*types.Role, error) {
	out, err := b.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: roleName(role)})
	if err != nil {
		return nil, explain("iam:GetRole", role, err)
	}
	if out.Role == nil || !strings.HasPrefix(sdk.ToString(out.Role.Arn), accountPrefix(role)) {
		return nil, fmt.Errorf("%s is not in the issuer's own account, so its policy cannot be written; "+
			"give this backend a profile in the role's account", role)
	}
	return out.Role, nil
}

func roleName(role string) *string { return new(path.Base(role)) }

// accountPrefix returns the start of a role's ARN, such as arn:aws:iam::111122223333:.
func accountPrefix(role string) string {
	prefix, _, _ := strings.Cut(role, "role/")
	return prefix
}

// readPolicies returns the named inline policy, and how many characters of IAM's limit the role's other inline
// policies leave for it.
func (b *backend) readPolicies(ctx context.Context, role, name string) (named string, room int, err error) {
	room = maxInlinePolicies
	pages := iam.NewListRolePoliciesPaginator(b.iam, &iam.ListRolePoliciesInput{RoleName: roleName(role)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", 0, explain("iam:ListRolePolicies", role, err)
		}
		for _, other := range page.PolicyNames {
			policy, err := b.readPolicy(ctx, role, other)
			if err != nil {
				return "", 0, err
			}
			if other == name {
				named = policy
			} else {
				room -= inlineSize(policy)
			}
		}
	}
	return named, room, nil
}

// readPolicy returns "" for a policy that does not exist.
func (b *backend) readPolicy(ctx context.Context, role, name string) (string, error) {
	out, err := b.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: roleName(role), PolicyName: &name})
	if errorCode(err) == "NoSuchEntity" {
		return "", nil
	}
	if err != nil {
		return "", explain("iam:GetRolePolicy", role, err)
	}
	policy := sdk.ToString(out.PolicyDocument)
	if decoded, err := url.PathUnescape(policy); err == nil {
		return decoded, nil
	}
	return policy, nil // An emulator may not encode it.
}

// writePolicy deletes the policy when given "", because IAM refuses one without statements.
func (b *backend) writePolicy(ctx context.Context, role, name, policy string, options ...func(*iam.Options)) error {
	if policy == "" {
		in := &iam.DeleteRolePolicyInput{RoleName: roleName(role), PolicyName: &name}
		_, err := b.iam.DeleteRolePolicy(ctx, in, options...)
		if err != nil && errorCode(err) != "NoSuchEntity" {
			return explain("iam:DeleteRolePolicy", role, err)
		}
		return nil
	}
	in := &iam.PutRolePolicyInput{RoleName: roleName(role), PolicyName: &name, PolicyDocument: &policy}
	if _, err := b.iam.PutRolePolicy(ctx, in, options...); err != nil {
		return explain("iam:PutRolePolicy", role, err)
	}
	return nil
}
