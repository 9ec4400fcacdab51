package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const applySetup = "apply what `issuer setup` prints for this backend"

// checker collects the findings of one grant.
type checker struct {
	send     protocol.Sender
	action   string
	findings []backends.Finding
}

func (c *checker) report(fatal bool, format string, args ...any) {
	finding := backends.Finding{Action: c.action, Fatal: fatal, Message: printable.Line(fmt.Sprintf(format, args...))}
	if !slices.Contains(c.findings, finding) {
		c.findings = append(c.findings, finding)
	}
}

// Check implements protocol.Checker. It asks the cluster whether the gateway's account may do all that the compiled
// rules allow, and whether their resources exist.
func (rules Rules) Check(ctx context.Context, send protocol.Sender) []backends.Finding {
	c := &checker{send: send, action: rules[0].action.Name}
	if err := c.run(ctx, rules); err != nil {
		text := err.Error()
		if why := refusal.Of(err); why != nil {
			text = why.Message
		}
		c.report(true, "cannot ask the cluster; check upstream, ca_file and the secret: %s", text)
	}
	return c.findings
}

func (c *checker) run(ctx context.Context, rules Rules) error {
	identity, err := identify(ctx, c.send, "check", "issuer:check", "issuer:check")
	if err != nil {
		return err
	}
	widest := rules.widest()
	for i, r := range widest {
		if err := c.checkResources(ctx, r); err != nil {
			return err
		}
		if err := c.checkRights(ctx, identity, r, slices.Contains(rules[i].Namespaces, wildcard)); err != nil {
			return err
		}
	}
	if identity.Get("Impersonate-User") == "" {
		c.report(false, "the gateway's account cannot impersonate itself, so the cluster's audit log names a lease only in userAgent; "+
			"use a service account, and %s", applySetup)
	}
	me, err := whoAmI(ctx, c.send, nil)
	c.checkHazards(widest, me, rules[0].accountNamespace)
	return err
}

// checkRights asks about each right that a rule needs. everywhere says that the rule itself is for the whole cluster, and
// not only an argument that may name any namespace.
func (c *checker) checkRights(ctx context.Context, identity http.Header, r rule, everywhere bool) error {
	var missing []string
	for _, a := range r.rights() {
		body, _ := json.Marshal(map[string]any{ // Text always encodes.
			"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
			"spec": map[string]any{"resourceAttributes": map[string]string{
				"verb": a.verb, "group": a.group, "resource": a.resource, "subresource": a.subresource,
				"namespace": a.namespace, "name": a.name,
			}},
		})
		var review struct {
			Status struct {
				Allowed bool `json:"allowed"`
			} `json:"status"`
		}
		const path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
		found, err := queryCluster(ctx, c.send, protocol.Request{Method: http.MethodPost, Path: path, Header: identity, Body: body}, &review)
		switch {
		case err != nil:
			return err
		case !found:
			return fmt.Errorf("%s is forbidden, or not there", path)
		case !review.Status.Allowed:
			missing = append(missing, a.String())
		}
	}
	switch {
	case missing == nil:
	case r.Namespaces[0] == wildcard && !everywhere:
		c.report(true, "an argument may name any namespace, and the gateway's account may not %s; make that an enum, or %s",
			shortList(missing), applySetup)
	default:
		c.report(true, "the gateway's account may not %s; %s", shortList(missing), applySetup)
	}
	return nil
}

// rights lists what the account must be allowed for one of the widest rules.
func (r rule) rights() (all []attributes) {
	names := r.Names
	if names == nil {
		names = []string{""}
	}
	for _, group := range r.Groups {
		for _, resource := range r.Resources {
			a := attributesOf(group, resource)
			for _, a.verb = range r.upstreamVerbs(resource) {
				for _, namespace := range r.Namespaces {
					a.namespace = strings.TrimPrefix(namespace, wildcard)
					for _, a.name = range names {
						all = append(all, a)
					}
				}
			}
		}
	}
	return all
}

// checkResources reports the resources of a rule that can never match, which RBAC would accept silently.
func (c *checker) checkResources(ctx context.Context, r rule) error {
	if slices.Contains(r.Groups, wildcard) {
		return nil
	}
	namespaced := map[string]bool{}
	for _, group := range r.Groups {
		if err := c.discover(ctx, group, namespaced); err != nil {
			return err
		}
	}
	for _, resource := range r.Resources {
		switch inNamespace, exists := namespaced[resource]; {
		case strings.HasPrefix(resource, wildcard):
		case !exists:
			c.report(true, "the cluster has no resource %s in the group %s; `kubectl api-resources` lists the names and groups",
				resource, shortList(r.Groups))
		case !inNamespace && r.Namespaces[0] != wildcard && attributesOf("", resource).resource != "namespaces":
			c.report(true, `%s are in no namespace; give them a rule with namespaces: ["*"]`, resource)
		case r.upstreamVerbs(resource) == nil:
			c.report(false, "%s takes the verb create, which its rule lacks", resource)
		}
	}
	return nil
}

// discover adds a group's resources to namespaced.
func (c *checker) discover(ctx context.Context, group string, namespaced map[string]bool) error {
	paths := []string{"/api/v1"}
	if group != "" {
		var listed struct {
			Versions []struct {
				Version string `json:"version"`
			} `json:"versions"`
		}
		if _, err := queryCluster(ctx, c.send, protocol.Request{Method: http.MethodGet, Path: "/apis/" + group}, &listed); err != nil {
			return err
		}
		paths = nil
		for _, v := range listed.Versions {
			paths = append(paths, "/apis/"+group+"/"+v.Version)
		}
	}
	for _, path := range paths {
		var listed struct {
			Resources []struct {
				Name       string `json:"name"`
				Namespaced bool   `json:"namespaced"`
			} `json:"resources"`
		}
		if _, err := queryCluster(ctx, c.send, protocol.Request{Method: http.MethodGet, Path: path}, &listed); err != nil {
			return err
		}
		for _, resource := range listed.Resources {
			namespaced[resource.Name] = resource.Namespaced
		}
	}
	return nil
}

// checkHazards warns of what can outlive a lease, and of a way to the gateway's own account.
func (c *checker) checkHazards(rules []rule, me account, accountNamespace string) {
	if all := hazardsIn(rules); len(all) > 0 {
		c.report(false, "a lease can leave behind %s; its receipt will then have a caveat", describeLeftovers(all))
	}
	secrets := attributesOf("", "secrets")
	if anyReaches(rules, secrets, allVerbs) {
		c.report(false, "a lease can reach secrets, and a credential in one does not end with the lease")
	}
	name, isServiceAccount := strings.CutPrefix(me.Username, serviceAccountPrefix)
	namespace, _, _ := strings.Cut(name, ":")
	there := slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return !covers(r.Namespaces, namespace) })
	if isServiceAccount && namespace != accountNamespace && (len(hazardsIn(there)) > 0 || anyReaches(there, secrets, allVerbs)) {
		c.report(false, "a lease can get the token of the gateway's own account, which is in namespace %s; "+
			"keep it in a namespace of its own, and name that in kubernetes.account_namespace", namespace)
	}
}
