package aws

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/initjob"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

const (
	// initRole and initRegion stand for values that the user has yet to give.
	initRole   = "arn:aws:iam::111122223333:role/agent"
	initRegion = "us-east-1"

	// awsWrites matches the arguments of commands that write. A copy does if s3:// follows its source.
	awsWrites = `\bs3 ((mv|rm) |(cp|sync) (--\S+ )*(-|[^-\s]\S*) (.* )?s3://)|\bs3api (put|copy|upload|create|complete|abort|delete)-`
)

// These keep what init puts into YAML and IAM to plain names.
var (
	initBucket = lazy.Regexp(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/\w[\w.=-]*)*$`)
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
func (*Config) Init(req backends.InitRequest) (s backends.Scaffold, err error) {
	location := strings.TrimSuffix(strings.TrimPrefix(req.Values["bucket"], "s3://"), "/")
	if !initBucket().MatchString(location) {
		return s, fmt.Errorf("--bucket %q is not a bucket; write its name, or NAME/PREFIX", req.Values["bucket"])
	}
	key := initKey.FindStringSubmatch(req.Values["kms-key"])
	if key == nil && req.Values["kms-key"] != "" {
		return s, fmt.Errorf("--kms-key %q is not a key's ARN; "+
			"write arn:aws:kms:REGION:ACCOUNT:key/ID, since IAM takes no alias", req.Values["kms-key"])
	}
	backend, err := req.Backend("aws", "bucket.read")
	if err != nil {
		return s, err
	}
	read, hasRead := backend.Grant("bucket.read").(*roleGrant)
	write, _ := backend.Grant("bucket.write").(*roleGrant)

	role := currentRole(backend)
	s.Replaces = []string{initRole}
	if role == initRole {
		s.Replaces = append(s.Replaces, initRegion)
	}
	role = cmp.Or(req.Values["role-arn"], role)
	if region := req.Values["region"]; backend.Driver == nil || region != "" {
		s.Backends = fmt.Sprintf("  - name: %s\n    type: aws\n    region: %q\n", backend.Name, cmp.Or(region, initRegion))
	}

	actions := bucketActions{backend: backend, location: location, role: role, roleGiven: req.Values["role-arn"] != ""}
	reads, writes := bucketStatements(location, key, read, write)
	actions.add("bucket.read", "List and read", reads)
	// The write action can read all that the other can, so that a copy between two buckets works.
	const writeVerbs = "List, read and write"
	switch {
	case req.Write && write == nil:
		actions.add("bucket.write", writeVerbs, slices.Concat(read.statementsWithoutArgs(), reads, writes))
	case req.Write:
		actions.add("bucket.write", writeVerbs, slices.Concat(reads, writes))
	case write != nil:
		actions.add("bucket.write", writeVerbs, reads)
	}
	if key == nil && !hasRead {
		s.Actions = "  # If the bucket is encrypted with your own KMS key, its actions also need that key: " +
			"see --kms-key of issuer init.\n"
	}
	s.Actions += actions.yaml
	s.Policy = strings.Join(actions.permits, "\n")
	s.Tools = initjob.Tool(req, "aws", "bucket", "", awsWrites)

	if role == initRole {
		s.ToDo = []string{
			fmt.Sprintf("Name a role for agents in your own account, which need not exist yet:\n"+
				"%s --bucket %s --role-arn ARN --region REGION", req.Command, location),
		}
	}
	s.ToDo = append(s.ToDo,
		fmt.Sprintf("Give the role, and the AWS identity that the issuer runs as, the policies that this prints:\n"+
			"issuer setup %s", backend.Name))
	return s, nil
}

// currentRole returns the role that the config already uses for buckets, or else a placeholder.
func currentRole(backend backends.InitBackend) string {
	if read, ok := backend.Grant("bucket.read").(*roleGrant); ok {
		return read.RoleARN
	}
	if c, ok := backend.Driver.(*Config); ok && c.Dialect == dialectMinIO {
		return minioRole
	}
	return initRole
}

// bucketActions collects the YAML of the actions for one bucket, and the permits of those that are new.
type bucketActions struct {
	backend        backends.InitBackend
	location, role string
	// roleGiven says that the user named the role, so existing actions get it too.
	roleGiven bool

	yaml    string
	permits []string
}

// add writes a new action, whose description starts with verbs, or else only what the existing action lacks.
func (b *bucketActions) add(name, verbs string, allow []string) {
	isNew := b.backend.Grant(name) == nil
	if !isNew && allow == nil && !b.roleGiven {
		return
	}
	b.yaml += "  - name: " + name + "\n"
	if isNew {
		b.yaml += fmt.Sprintf("    description: %s S3 objects, such as those in %s.\n", verbs, b.location)
		b.yaml += "    backend: " + b.backend.Name + "\n    labels: [private]\n"
		b.permits = append(b.permits, initjob.Permit(name, name, ""))
	}
	b.yaml += "    grant:\n"
	if isNew || b.roleGiven {
		b.yaml += fmt.Sprintf("      role_arn: %q\n", b.role)
	}
	if allow != nil {
		b.yaml += "      allow:\n        - " + strings.Join(allow, "\n        - ") + "\n"
	}
}

// bucketStatements returns the statements that each of the two grants still needs for a location. Either grant may be
// nil. One that already names the location gets no more, so the user's limits on it stay. key is initKey's match, or nil.
func bucketStatements(location string, key []string, read, write *roleGrant) (reads, writes []string) {
	bucket, prefix, _ := strings.Cut(location, "/")
	objects := []string{"arn:aws:s3:::" + location + "/*"}
	if !read.hasStatement("s3:GetObject", objects[0]) {
		list := grantStatement{Actions: []string{"s3:ListBucket"}, Resources: []string{"arn:aws:s3:::" + bucket}}
		if prefix != "" {
			list.Conditions = conditions{"StringLike": {"s3:prefix": {prefix + "/*"}}}
		}
		reads = []string{list.yaml(), grantStatement{Actions: []string{"s3:GetObject"}, Resources: objects}.yaml()}
	}
	if !write.hasStatement("s3:PutObject", objects[0]) {
		put := grantStatement{Actions: []string{"s3:PutObject", "s3:AbortMultipartUpload"}, Resources: objects}
		writes = []string{put.yaml()}
	}
	// S3 uses the key in the caller's name. The condition keeps the caller from using it directly.
	useKey := func(g *roleGrant, action string) []string {
		if key == nil || g.hasStatement(action, key[0]) {
			return nil
		}
		viaS3 := conditions{"StringEquals": {"kms:ViaService": {"s3." + key[1] + ".amazonaws.com"}}}
		return []string{grantStatement{[]string{action}, key[:1], viaS3}.yaml()}
	}
	return append(reads, useKey(read, "kms:Decrypt")...), append(writes, useKey(write, "kms:GenerateDataKey")...)
}

// hasStatement reports whether g, which may be nil, has a statement with that IAM action and resource.
func (g *roleGrant) hasStatement(action, resource string) bool {
	return g != nil && slices.ContainsFunc(g.Allow, func(s grantStatement) bool {
		return slices.Contains(s.Actions, action) && slices.Contains(s.Resources, resource)
	})
}

// statementsWithoutArgs returns the statements of g, which may be nil, that place no argument.
func (g *roleGrant) statementsWithoutArgs() (statements []string) {
	if g == nil {
		return nil
	}
	for _, s := range g.Allow {
		if !strings.Contains(fmt.Sprint(s.Resources, s.Conditions), "{") {
			statements = append(statements, s.yaml())
		}
	}
	return statements
}

// yaml writes the statement on one line.
func (s grantStatement) yaml() string {
	text := "{actions: " + spacedJSON(s.Actions) + ", resources: " + spacedJSON(s.Resources)
	if len(s.Conditions) > 0 {
		text += ", conditions: " + spacedJSON(s.Conditions)
	}
	return text + "}"
}

func spacedJSON(value any) string {
	// Parsed strings always encode.
	text, _ := json.Marshal(value, json.Deterministic(true), jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true))
	return string(text)
}
