package aws

import (
	"fmt"
	"slices"
)

// lastingActions give their caller a connection, or a credential of another kind, that AWS does not check against the
// session's policies again. The list has those that we know of.
var lastingActions = []string{
	"codeartifact:GetAuthorizationToken", "dsql:DbConnect", "dsql:DbConnectAdmin",
	"ec2-instance-connect:OpenTunnel", "ec2-instance-connect:SendSSHPublicKey",
	"ecr:GetAuthorizationToken", "ecr-public:GetAuthorizationToken", "ecs:ExecuteCommand", "elasticache:Connect",
	"iot:Connect", "kafka-cluster:Connect", "memorydb:Connect", "rds-db:connect",
	"redshift:GetClusterCredentials", "redshift:GetClusterCredentialsWithIAM", "redshift-serverless:GetCredentials",
	"s3express:CreateSession", "ssm:StartSession",
}

// lastingAction returns one of the lastingActions that the statements allow, or "".
func lastingAction(allow []statement) string {
	for _, s := range allow {
		for _, lasting := range lastingActions {
			if slices.ContainsFunc(s.Action, func(granted string) bool { return matchesAction(granted, lasting) }) {
				return lasting
			}
		}
	}
	return ""
}

func lastingCaveat(action string) string {
	return fmt.Sprintf("A connection or credential that the session got through %s may still work: "+
		"AWS does not end those with the session.", action)
}
