package kubernetes

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
)

// manifest has the fields of all the kinds of object that Setup writes.
type manifest struct {
	APIVersion string       `yaml:"apiVersion"`
	Kind       string       `yaml:"kind"`
	Metadata   metadata     `yaml:"metadata"`
	Automount  *bool        `yaml:"automountServiceAccountToken,omitempty"`
	Rules      []policyRule `yaml:"rules,omitempty"`
	RoleRef    *reference   `yaml:"roleRef,omitempty,flow"`
	Subjects   []reference  `yaml:"subjects,omitempty,flow"`
}

type metadata struct {
	Name      string            `yaml:"name"`
	Namespace string            `yaml:"namespace,omitempty"`
	Labels    map[string]string `yaml:"labels,omitempty,flow"`
}

type policyRule struct {
	Groups    []string `yaml:"apiGroups,flow"`
	Resources []string `yaml:"resources,flow"`
	Names     []string `yaml:"resourceNames,omitempty,flow"`
	Verbs     []string `yaml:"verbs,flow"`
}

type reference struct {
	Group     string `yaml:"apiGroup,omitempty"`
	Kind      string `yaml:"kind"`
	Name      string `yaml:"name"`
	Namespace string `yaml:"namespace,omitempty"`
}

// Setup returns the service account of a backend, with the least RBAC for its grants. It leaves out the account's
// namespace: applying one that exists would remove its labels, those of Pod Security among them.
func Setup(backend string, config Config, grants []Rules) (backends.Step, error) {
	account := reference{Kind: "ServiceAccount", Name: accountName(backend), Namespace: config.namespace()}
	labels := map[string]string{"jit-issuer/account": account.Name}
	objects := []manifest{
		{APIVersion: "v1", Kind: account.Kind, Metadata: metadata{account.Name, account.Namespace, labels}, Automount: new(false)},
	}
	byNamespace := policyRules(account, grants)
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		kind, meta := "Role", metadata{"jit-issuer:" + account.Namespace + ":" + account.Name, namespace, labels}
		if namespace == wildcard {
			kind, meta.Namespace = "ClusterRole", ""
		}
		role := manifest{APIVersion: rbacGroup + "/v1", Kind: kind, Metadata: meta, Rules: byNamespace[namespace]}
		objects = append(objects, role, manifest{
			APIVersion: rbacGroup + "/v1", Kind: kind + "Binding", Metadata: meta,
			RoleRef: &reference{Group: rbacGroup, Kind: kind, Name: meta.Name}, Subjects: []reference{account},
		})
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	var err error
	for _, object := range objects {
		err = errors.Join(err, encoder.Encode(object))
	}
	err = errors.Join(err, encoder.Close())
	title := fmt.Sprintf("As an admin, create the namespace %s if it is missing, and apply this with kubectl. "+
		"The gateway's secret is then: kubectl -n %[1]s create token %s", account.Namespace, account.Name)
	return backends.Step{Name: "rbac.yaml", Title: title, Text: text.String()}, err
}

// accountName returns a name that Kubernetes takes, and that differs for each backend.
func accountName(backend string) string {
	name := "gateway-" + backend
	if labelPattern().MatchString(name) {
		return name
	}
	return fmt.Sprintf("%.50s-%.4x", strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name)), sha256.Sum256([]byte(backend)))
}

// policyRules returns the account's rules by namespace, with those for the whole cluster under the wildcard.
func policyRules(account reference, grants []Rules) map[string][]policyRule {
	var extras []string
	for _, key := range extraKeys {
		extras = append(extras, "userextras/"+extraPrefix+key)
	}
	impersonate := []string{"impersonate"}
	byNamespace := map[string][]policyRule{
		wildcard:          {{Groups: []string{"authentication.k8s.io"}, Resources: extras, Verbs: impersonate}},
		account.Namespace: {{Groups: []string{""}, Resources: []string{"serviceaccounts"}, Names: []string{account.Name}, Verbs: impersonate}},
	}
	for _, r := range slices.Concat(grants...).widest() {
		for _, resource := range r.Resources {
			for _, namespace := range r.Namespaces {
				needed := policyRule{r.Groups, []string{resource}, r.Names, r.upstreamVerbs(resource)}
				byNamespace[namespace] = addRule(byNamespace[namespace], needed)
			}
		}
	}
	maps.DeleteFunc(byNamespace, func(_ string, rules []policyRule) bool { return len(rules) == 0 })
	return byNamespace
}

// addRule adds a rule with one resource, to a rule that differs only in its resources if there is one.
func addRule(rules []policyRule, added policyRule) []policyRule {
	i := slices.IndexFunc(rules, func(r policyRule) bool {
		return slices.Equal(r.Groups, added.Groups) && slices.Equal(r.Names, added.Names) && slices.Equal(r.Verbs, added.Verbs)
	})
	switch {
	case len(added.Verbs) == 0:
	case i < 0:
		rules = append(rules, added)
	case !slices.Contains(rules[i].Resources, added.Resources[0]):
		rules[i].Resources = append(rules[i].Resources, added.Resources[0])
	}
	return rules
}
