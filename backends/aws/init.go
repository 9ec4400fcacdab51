package aws

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// These keep what init puts into YAML and IAM to plain names.
var (
	initBucket = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/\w[\w.=-]*)*$`)
	initKey    = regexp.MustCompile(`^arn:aws[a-z-]*:kms:([a-z0-9-]+):\d{12}:key/[\w-]+$`)
)

// InitFlags implements backends.Initializer.
func (*Config) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{
		{Name: "bucket", Usage: "let aws use this S3 `bucket`, or BUCKET/PREFIX"},
		{Name: "role-arn", Usage: "the `ARN` of the role that agents get sessions of"},
		{Name: "region", Usage: "the AWS `region`; us-east-1 by default"},
		{Name: "kms-key", Usage: "the `ARN` of your KMS key, if the bucket is encrypted with one"},
	}
}

// Init implements backends.Initializer.
func (*Config) Init(req backends.InitRequest) (backends.Scaffold, error) {
	location := strings.TrimSuffix(strings.TrimPrefix(req.Values["bucket"], "s3://"), "/")
	if !initBucket.MatchString(location) {
		return backends.Scaffold{}, fmt.Errorf("--bucket %q is not a bucket; write its name, or NAME/PREFIX", req.Values["bucket"])
	}
	key := initKey.FindStringSubmatch(req.Values["kms-key"])
	if key == nil && req.Values["kms-key"] != "" {
		return backends.Scaffold{}, fmt.Errorf("--kms-key %q is not a key's ARN; write arn:aws:kms:REGION:ACCOUNT:key/ID, since IAM takes no alias", req.Values["kms-key"])
	}
	// S3 uses the key in the caller's name. The condition keeps the caller from using it directly.
	useKey := func(verbs ...string) string {
		if key == nil {
			return ""
		}
		return fmt.Sprintf(`        - {actions: ["%s"], resources: [%q], conditions: {StringEquals: {"kms:ViaService": "s3.%s.amazonaws.com"}}}`+"\n",
			strings.Join(verbs, `", "`), key[0], key[1])
	}
	bucket, prefix, _ := strings.Cut(location, "/")
	var onlyPrefix string
	if prefix != "" {
		onlyPrefix = fmt.Sprintf(`, conditions: {StringLike: {"s3:prefix": %q}}`, prefix+"/*")
	}
	action := func(level, description string, verbs ...string) string {
		return fmt.Sprintf(`  - name: bucket.%s
    description: %s
    backend: aws
    labels: [private]
    grant:
      role_arn: %q
      allow:
        - {actions: ["s3:ListBucket"], resources: ["arn:aws:s3:::%s"]%s}
        - {actions: ["%s"], resources: ["arn:aws:s3:::%s/*"]}
`, level, description, cmp.Or(req.Values["role-arn"], "arn:aws:iam::111122223333:role/agent"), bucket, onlyPrefix, strings.Join(verbs, `", "`), location)
	}
	toolLevel := "read"
	if req.Write {
		toolLevel = "write"
	}
	s := backends.Scaffold{
		Backends: fmt.Sprintf("  - name: aws\n    type: aws\n    region: %q\n", cmp.Or(req.Values["region"], "us-east-1")),
		Actions:  action("read", "List and read "+location+".", "s3:GetObject") + useKey("kms:Decrypt"),
		Policy:   "@id(\"this-bucket\")\npermit (principal, action, resource == Backend::\"aws\");\n",
		Tools:    "  aws: {action: bucket." + toolLevel + "}\n",
		ToDo:     []string{"Give the role, and the AWS identity that the issuer runs as, the policies that `issuer setup aws --out aws-setup` writes."},
	}
	if req.Write {
		s.Actions += action("write", "List, read and write "+location+".", "s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload")
		s.Actions += useKey("kms:Decrypt", "kms:GenerateDataKey")
	}
	if key == nil {
		s.Actions = "  # If the bucket is encrypted with your own KMS key, its actions also need that key: see --kms-key of issuer init.\n" + s.Actions
	}
	if req.Values["role-arn"] == "" {
		s.ToDo = slices.Insert(s.ToDo, 0, "In issuer.yaml, set role_arn to a role for agents in your own account, and check region.")
	}
	return s, nil
}
