// Package kubernetes is the gateway's protocol for a Kubernetes API server. It reads a request as that server does,
// and allows it only if the grant, written as a Role, would. Where it differs from RBAC, it is so that reading never
// runs a command, and a lease gets no credential that outlives it without anyone being told.
//
// What goes upstream is built from what was matched, and names the lease and its principal to the cluster's audit log.
package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	wildcard = "*"
	// defaultNamespace is where the files of deploy/kubernetes put the issuer.
	defaultNamespace = "issuer"
)

// allVerbs are those that a request can have. RBAC knows others, such as impersonate and escalate, which no grant gives.
var allVerbs = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

var (
	labelPattern     = lazy.Regexp(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	subdomainPattern = lazy.Regexp(`^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$`)
)

// Config is a gateway's kubernetes section.
type Config struct {
	AccountNamespace string `yaml:"account_namespace" doc:"The namespace of the gateway's service account, where leases may only look; issuer by default."`
}

// Validate checks the section.
func (c *Config) Validate() error {
	if !labelPattern().MatchString(c.namespace()) {
		return setting.Errorf("account_namespace", "%.80q %v", c.AccountNamespace, errNoNamespace)
	}
	return nil
}

func (c *Config) namespace() string { return cmp.Or(c.AccountNamespace, defaultNamespace) }

// Rule is one rule of a grant in the config file.
type Rule struct {
	Verbs      []string `yaml:"verbs" doc:"Any of get, list, watch, create, update, patch, delete and deletecollection, or *."`
	Groups     []string `yaml:"groups" doc:"API groups, or *; the core group by default."`
	Resources  []string `yaml:"resources" doc:"Plural names, such as pods, pods/log or */scale, or *."`
	Namespaces []string `yaml:"namespaces" doc:"Namespaces, with {placeholders} for arguments, or * for the whole cluster."`
	Names      []string `yaml:"names" doc:"Names of objects, with {placeholders} for arguments; any by default."`

	action            *binding.Action
	accountNamespace  string
	namespaces, names []binding.Template
}

// Rules is a grant. A request is allowed if one of them allows it.
type Rules []Rule

// Compile checks the rules, and returns the arguments that they use.
func (rules Rules) Compile(action *binding.Action, config Config) (used []string, err error) {
	if len(rules) == 0 {
		return nil, setting.Errorf("kubernetes", "has no rule; write one with verbs, resources and namespaces")
	}
	for i := range rules {
		rules[i].action, rules[i].accountNamespace = action, config.namespace()
		if key, err := rules[i].compile(); err != nil {
			return nil, setting.Errorf(fmt.Sprintf("kubernetes[%d].%s", i, key), "%v", err)
		}
		for _, t := range slices.Concat(rules[i].namespaces, rules[i].names) {
			used = append(used, t.Names()...)
		}
	}
	return used, nil
}

// compile returns a fault with the key that has it.
func (r *Rule) compile() (key string, err error) {
	switch {
	case len(r.Verbs) == 0:
		return "verbs", errors.New("is missing; write some of: " + strings.Join(allVerbs, ", "))
	case len(r.Resources) == 0:
		return "resources", errors.New("is missing; write plural names, such as pods or pods/log")
	case len(r.Namespaces) == 0:
		return "namespaces", errors.New(`is missing; name some, or write ["*"] for the whole cluster, as nodes and the like need`)
	case r.Groups != nil && len(r.Groups) == 0:
		return "groups", errors.New("is empty; remove it for the core group")
	case r.Names != nil && len(r.Names) == 0:
		return "names", errors.New("is empty; remove it to allow any name")
	}
	for _, verb := range r.Verbs {
		if verb != wildcard && !slices.Contains(allVerbs, verb) {
			return "verbs", fmt.Errorf("%.80q is not a verb that a lease can have; %s", verb, setting.Suggest(verb, allVerbs))
		}
	}
	for _, group := range r.Groups {
		if group != "" && group != wildcard && !subdomainPattern().MatchString(group) {
			return "groups", fmt.Errorf(`%.80q is not an API group; write one such as apps, with no version, or "" for the core group`, group)
		}
	}
	for _, resource := range r.Resources {
		if err := checkResource(resource); err != nil {
			return "resources", fmt.Errorf("%.80q %w", resource, err)
		}
	}
	r.namespaces, err = parseTemplates(r.Namespaces, r.action, checkNamespace)
	if err != nil {
		return "namespaces", err
	}
	r.names, err = parseTemplates(r.Names, r.action, checkName)
	return "names", err
}

func checkResource(text string) error {
	resource, subresource, isSub := strings.Cut(text, "/")
	switch {
	case subresource == wildcard:
		return errors.New("matches nothing, as in RBAC; name each subresource")
	case resource != wildcard && !labelPattern().MatchString(resource), isSub && !labelPattern().MatchString(subresource):
		return errors.New("is not a resource; write a plural name in lower case, such as pods or pods/log, and put its group in groups")
	case neverGranted[text] != nil:
		return fmt.Errorf("cannot be granted, since %s; remove it", neverGranted[text].why)
	}
	return nil
}

var errNoNamespace = errors.New("is not a namespace's name, which has up to 63 lower-case letters, digits and inner hyphens")

func checkNamespace(text string) error {
	if text != wildcard && !labelPattern().MatchString(text) {
		return errNoNamespace
	}
	return nil
}

func checkName(text string) error {
	if !isSegment(text) || strings.Contains(text, wildcard) {
		return errors.New("is not an object's whole name, which holds no /, % or *")
	}
	return nil
}

// parseTemplates checks each text with a digit in place of each argument, and with the values of enums.
func parseTemplates(texts []string, action *binding.Action, check func(string) error) (templates []binding.Template, err error) {
	for _, text := range texts {
		t, err := binding.ParseTemplate(text, action)
		if err != nil {
			return nil, err
		}
		if err := check(strings.Join(t.Literals(), "0")); err != nil {
			return nil, fmt.Errorf("%.80q %w", text, err)
		}
		for _, choice := range enumerate(t, action) {
			if choice != text && (choice == wildcard || check(choice) != nil) {
				return nil, fmt.Errorf("%.80q can become %.80q, which is not one name; take that value out of the enum", text, choice)
			}
		}
		templates = append(templates, t)
	}
	return templates, nil
}

// Render fills in the arguments.
func (rules Rules) Render(args binding.Args, config Config) (*Scope, error) {
	s := &Scope{AccountNamespace: config.namespace()}
	for _, r := range rules {
		filled := r.withoutTemplates()
		var err error
		filled.Namespaces, err = expand(r.namespaces, args, checkNamespace)
		if err != nil {
			return nil, err
		}
		filled.Names, err = expand(r.names, args, checkName)
		if err != nil {
			return nil, err
		}
		s.Rules = append(s.Rules, filled)
	}
	return s, nil
}

// withoutTemplates returns the parts of the rule that no argument changes, with the verbs spelled out.
func (r *Rule) withoutTemplates() rule {
	filled := rule{Verbs: r.Verbs, Groups: r.Groups, Resources: r.Resources}
	if slices.Contains(r.Verbs, wildcard) {
		filled.Verbs = allVerbs
	}
	if r.Groups == nil {
		filled.Groups = []string{""}
	}
	return filled
}

func expand(templates []binding.Template, args binding.Args, check func(string) error) (all []string, err error) {
	for _, t := range templates {
		texts, err := t.Expand(args, func(value string) (string, error) {
			if value == "" || strings.ContainsAny(value, "*/") {
				return "", errors.New("must name one namespace or object, so it cannot be empty or hold * or /")
			}
			return value, nil
		})
		if err != nil {
			return nil, err
		}
		for _, text := range texts {
			if err := check(text); err != nil {
				return nil, fmt.Errorf("%.80q, from argument %s, %w", text, strings.Join(t.Names(), " and "), err)
			}
		}
		all = append(all, texts...)
	}
	return all, nil
}
