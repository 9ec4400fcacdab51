package kubernetes

import "slices"

const (
	rbacGroup         = "rbac.authorization.k8s.io"
	certificatesGroup = "certificates.k8s.io"
)

var (
	readVerbs  = []string{"get", "list", "watch"}
	writeVerbs = []string{"create", "update", "patch"}
)

// neverGranted has the subresources through which a lease could escape its limits. Not even a wildcard reaches them.
var neverGranted = map[string]*struct{ group, why string }{ //nolint:gosec // No credential is here.
	"serviceaccounts/token":               {"", "the token that it makes would outlive the lease"},
	"nodes/proxy":                         {"", "it runs commands in any pod of the node, whatever its namespace"},
	"certificatesigningrequests/approval": {certificatesGroup, "the certificate would outlive the lease, and cannot be revoked"},
}

// hazard is a kind of request whose effect can act for the agent after the lease has ended. The list has those of
// Kubernetes itself, and cannot know what a custom resource does.
type hazard struct {
	// key is stored in the ledger.
	key   string
	verbs []string
	// targets has the resources, by group.
	targets map[string][]string
	// byName says that a wildcard does not reach these resources.
	byName bool
	// leavesBehind says what a lease leaves behind.
	leavesBehind string
}

var hazards = []hazard{{
	key: "process", verbs: []string{"create"}, leavesBehind: "a process that it started or steered in a pod",
	targets: map[string][]string{"": {"pods/exec", "pods/attach"}},
}, {
	key: "workload", verbs: writeVerbs, leavesBehind: "a workload that it wrote, with the service account and secrets of its pods",
	targets: map[string][]string{
		"":      {"pods", "pods/ephemeralcontainers", "replicationcontrollers"},
		"apps":  {"deployments", "replicasets", "statefulsets", "daemonsets"},
		"batch": {"jobs", "cronjobs"},
	},
}, {
	key: "secret", verbs: writeVerbs, leavesBehind: "a secret that it wrote, which Kubernetes can fill with a lasting token",
	targets: map[string][]string{"": {"secrets"}},
}, {
	key: "rbac", verbs: writeVerbs, byName: true,
	leavesBehind: "a role or binding that it wrote, which can give the gateway's rights to anyone",
	targets:      map[string][]string{rbacGroup: {"roles", "rolebindings", "clusterroles", "clusterrolebindings"}},
}, {
	key: "certificate", verbs: writeVerbs, byName: true,
	leavesBehind: "a certificate that it asked for",
	targets:      map[string][]string{certificatesGroup: {"certificatesigningrequests"}},
}, {
	// A policy can also take any secret as its parameter, and quote it in a refusal.
	key: "admission", verbs: writeVerbs, byName: true,
	leavesBehind: "a webhook, admission policy or API service that it wrote, which sees others' requests",
	targets: map[string][]string{
		"admissionregistration.k8s.io": {
			"mutatingwebhookconfigurations", "mutatingadmissionpolicies", "mutatingadmissionpolicybindings",
			"validatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings",
		},
		"apiregistration.k8s.io": {"apiservices"},
	},
}}

// hazardOf returns nil for a request that is no hazard.
func hazardOf(a attributes) *hazard {
	for i, h := range hazards {
		if slices.Contains(h.verbs, a.verb) && slices.Contains(h.targets[a.group], a.target()) {
			return &hazards[i]
		}
	}
	return nil
}

// needsNaming reports whether only a rule that names the resource allows the request.
func needsNaming(a attributes) bool {
	h := hazardOf(a)
	return a.subresource == "proxy" || h != nil && h.byName
}

// hazardsIn returns the hazards that some request within the rules would be.
func hazardsIn(rules []rule) []hazard {
	return slices.DeleteFunc(slices.Clone(hazards), func(h hazard) bool {
		for group, targets := range h.targets {
			for _, target := range targets {
				if anyReaches(rules, attributesOf(group, target), h.verbs) {
					return false
				}
			}
		}
		return true
	})
}

func anyReaches(rules []rule, a attributes, verbs []string) bool {
	for _, a.verb = range verbs {
		if slices.ContainsFunc(rules, func(r rule) bool { return r.reaches(a) }) {
			return true
		}
	}
	return false
}
