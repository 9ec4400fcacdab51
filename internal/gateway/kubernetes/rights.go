package kubernetes

import (
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
)

// widest returns rules that allow all that any lease of the grant may, for the gateway's own account. An argument
// that is not an enum can name any namespace, or any object.
func (rules Rules) widest() (all []rule) {
	for _, r := range rules {
		wide := r.withoutTemplates()
		wide.Namespaces, wide.Names = r.choices(r.namespaces), r.choices(r.names)
		if wide.Namespaces == nil || slices.Contains(wide.Namespaces, wildcard) {
			wide.Namespaces = []string{wildcard}
		}
		all = append(all, wide)
	}
	return all
}

// choices returns all that compiled templates can become, or nil if that is not known.
func (r *Rule) choices(templates []binding.Template) (all []string) {
	for _, t := range templates {
		texts := enumerate(t, r.action)
		if texts == nil {
			return nil
		}
		all = append(all, texts...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// enumerate returns all that a template can become, or nil unless its arguments are enums with few enough values.
func enumerate(t binding.Template, action *binding.Action) []string {
	args := binding.Args{}
	for _, name := range t.Names() {
		var values []any
		for _, value := range action.Arg(name).Values {
			values = append(values, value)
		}
		args[name] = values
	}
	texts, _ := t.Expand(args, func(value string) (string, error) { return value, nil }) // It fails for no value, and for too many.
	return texts
}

// upstreamVerbs returns the verbs that the API server checks for the requests which the gateway passes under a rule, for
// one of its resources.
func (r rule) upstreamVerbs(resource string) []string {
	a := attributesOf("", resource)
	if a.resource == wildcard {
		a.resource = "pods"
	}
	switch creates := slices.Contains(r.Verbs, "create"); {
	case a.isStream() && creates:
		return []string{"get", "create"} // WebSocket and SPDY.
	case a.isStream():
		return nil
	}
	return r.Verbs
}
