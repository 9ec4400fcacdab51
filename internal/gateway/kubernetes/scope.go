package kubernetes

import (
	"fmt"
	"slices"
	"strings"
)

// Scope is what one lease allows. Its JSON is a stored format.
type Scope struct {
	Rules []rule `json:"rules"`
	// AccountNamespace is the namespace of the gateway's own account.
	AccountNamespace string `json:"account_namespace"`

	cluster *Cluster
}

// rule is a Rule with its arguments filled in, and no wildcard among its verbs.
type rule struct {
	Verbs      []string `json:"verbs"`
	Groups     []string `json:"groups"`
	Resources  []string `json:"resources"`
	Namespaces []string `json:"namespaces"`
	Names      []string `json:"names,omitempty"`
}

func covers(list []string, value string) bool {
	return slices.Contains(list, wildcard) || slices.Contains(list, value)
}

// reaches reports whether the rule allows the verb on the resource, in some namespace and for some name.
func (r rule) reaches(a attributes) bool {
	if !slices.Contains(r.Verbs, a.verb) || !covers(r.Groups, a.group) {
		return false
	}
	if needsNaming(a) {
		return slices.Contains(r.Resources, a.target())
	}
	return covers(r.Resources, a.target()) || a.subresource != "" && slices.Contains(r.Resources, "*/"+a.subresource)
}

func (r rule) allows(a attributes) bool {
	return r.reaches(a) && covers(r.Namespaces, a.namespace) && (len(r.Names) == 0 || slices.Contains(r.Names, a.name))
}

// decide returns nil if the lease may make the request, and otherwise why not.
func (s *Scope) decide(a attributes) error {
	if barred := neverGranted[a.target()]; barred != nil && barred.group == a.group {
		return fmt.Errorf("no lease may use %s, since %s", a.target(), barred.why)
	}
	if !slices.ContainsFunc(s.Rules, func(r rule) bool { return r.allows(a) }) {
		return s.explain(a)
	}
	if a.namespace == s.AccountNamespace && (!a.onlyReads() || a.resource == "secrets") {
		return fmt.Errorf("namespace %s holds the gateway's own account, so a lease may change nothing there, and read no secret", a.namespace)
	}
	return nil
}

// hideAccountSecrets keeps the account's namespace out of a list or a watch of all secrets.
func (s *Scope) hideAccountSecrets(r *request) {
	if r.group == "" && r.resource == "secrets" && r.namespace == "" {
		// It goes first, where no backslash of the agent's can escape it.
		r.query.Set("fieldSelector", "metadata.namespace!="+s.AccountNamespace+","+r.query.Get("fieldSelector"))
	}
}

// onlyReads counts a GET through a proxy as a change, since it is for a pod to say what that does.
func (a attributes) onlyReads() bool {
	return slices.Contains(readVerbs, a.verb) && a.subresource != "proxy"
}

// explain says what the lease does allow, starting with the part that differs if a rule comes close.
func (s *Scope) explain(a attributes) error {
	for _, r := range s.Rules {
		if !r.reaches(a) || !covers(r.Namespaces, a.namespace) {
			continue
		}
		hint := ""
		switch {
		case a.name == "" && a.onlyReads():
			hint = ", so name one, or select it by metadata.name"
		case a.name == "" && a.verb == "create":
			hint = ", and only server-side apply creates an object by name"
		}
		return fmt.Errorf("it is for the names %s%s", shortList(r.Names), hint)
	}
	if i := slices.IndexFunc(s.Rules, func(r rule) bool { return r.reaches(a) }); i >= 0 {
		return fmt.Errorf("it is for %s", s.Rules[i].describeNamespaces())
	}
	var all []string
	for _, r := range s.Rules {
		all = append(all, r.String())
	}
	if needsNaming(a) {
		return fmt.Errorf("it takes a rule that names %s, and the lease has: %.600s", a.target(), strings.Join(all, "; "))
	}
	return fmt.Errorf("it allows only: %.600s", strings.Join(all, "; "))
}

// String gives, for example, "get, list on deployments (apps) in namespace shop".
func (r rule) String() string {
	text := strings.Join(r.Verbs, ", ") + " on " + shortList(r.Resources)
	if groups := shortList(r.Groups); groups != "core" {
		text += " (" + groups + ")"
	}
	if len(r.Names) > 0 {
		text += " named " + shortList(r.Names)
	}
	return text + " in " + r.describeNamespaces()
}

func (r rule) describeNamespaces() string {
	if slices.Contains(r.Namespaces, wildcard) {
		return "the whole cluster"
	}
	return "namespace " + shortList(r.Namespaces)
}

// shortList calls the empty text core, as only that group is written so.
func shortList(items []string) string {
	const most = 8
	shown := slices.Clone(items[:min(len(items), most)])
	if i := slices.Index(shown, ""); i >= 0 {
		shown[i] = "core"
	}
	if len(items) > most {
		shown = append(shown, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(shown, ", ")
}
