package binding

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	defaultTTL = 5 * time.Minute
	longestTTL = time.Hour
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// CheckName requires the form shared by names of actions, labels, backends and providers.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%.80q is not a name; use 1 to 64 letters, digits, '.', '_' or '-'", name)
	}
	return nil
}

// Action is one entry of the catalogue: something that an agent can ask to do.
type Action struct {
	Name        string        `yaml:"name" doc:"What agents ask for, such as thread.read."`
	Description string        `yaml:"description" doc:"A sentence for the model and for approvers."`
	Backend     string        `yaml:"backend" doc:"The backend that mints the credential."`
	Args        []Arg         `yaml:"args" doc:"The arguments, all of which a call must give, but for those with from_claim."`
	Labels      []string      `yaml:"labels" doc:"What a session has seen once it holds this action's lease."`
	TTL         time.Duration `yaml:"ttl" doc:"A lease's life unless the call asks for another; 5m by default."`
	MaxTTL      time.Duration `yaml:"max_ttl" doc:"The longest life that a call may ask for: 1h at most, and by default the longer of ttl and 15m."`
}

// Validate checks the entry and fills in its defaults. Its arguments have their own Validate.
func (a *Action) Validate() error {
	if err := CheckName(a.Name); err != nil {
		return setting.Errorf("name", "%v", err)
	}
	if a.Backend == "" {
		return setting.Errorf("backend", "is missing; name one of the backends")
	}
	for i, label := range a.Labels {
		if err := CheckName(label); err != nil {
			return setting.Errorf(fmt.Sprintf("labels[%d]", i), "%v", err)
		}
	}
	slices.Sort(a.Labels)
	a.Labels = slices.Compact(a.Labels)
	for i := range a.Args {
		if a.Arg(a.Args[i].Name) != &a.Args[i] {
			return setting.Errorf(fmt.Sprintf("args[%d].name", i), "%q is used twice", a.Args[i].Name)
		}
	}
	return a.validateTTLs()
}

func (a *Action) validateTTLs() error {
	if a.MaxTTL == 0 {
		a.MaxTTL = min(max(a.TTL, 3*defaultTTL), longestTTL)
	}
	if a.TTL == 0 {
		a.TTL = min(defaultTTL, a.MaxTTL)
	}
	switch {
	case a.MaxTTL < time.Second || a.MaxTTL > longestTTL:
		return setting.Errorf("max_ttl", "%v is out of range; write 1s to 1h", a.MaxTTL)
	case a.TTL < time.Second || a.TTL > a.MaxTTL:
		return setting.Errorf("ttl", "%v is out of range; write 1s to max_ttl, which is %v and 1h at most", a.TTL, a.MaxTTL)
	}
	return nil
}

// Arg returns the named argument, or nil.
func (a *Action) Arg(name string) *Arg {
	for i := range a.Args {
		if a.Args[i].Name == name {
			return &a.Args[i]
		}
	}
	return nil
}

// Canonical checks a call's arguments against their types, and returns them in
// the one form that every later comparison and every grant uses.
func (a *Action) Canonical(args Args) (Args, error) {
	if err := a.checkArgNames(args); err != nil {
		return nil, err
	}
	canonical := make(Args, len(a.Args))
	for i := range a.Args {
		arg := &a.Args[i]
		value, given := args[arg.Name]
		if !given {
			return nil, fmt.Errorf("%s needs the argument %s", a.Name, arg.Name)
		}
		var err error
		if canonical[arg.Name], err = arg.canonical(value); err != nil {
			return nil, fmt.Errorf("argument %s of %s %w", arg.Name, a.Name, err)
		}
	}
	return canonical, nil
}

func (a *Action) checkArgNames(args Args) error {
	for name := range args {
		if a.Arg(name) != nil {
			continue
		}
		known := make([]string, len(a.Args))
		for i, arg := range a.Args {
			known[i] = arg.Name
		}
		return fmt.Errorf("%s has no argument %.80q; it takes [%s]", a.Name, name, strings.Join(known, ", "))
	}
	return nil
}

// Schema returns the JSON Schema of the arguments that a caller chooses, which leaves out those that come from a claim.
func (a *Action) Schema() map[string]any {
	properties := map[string]any{}
	required := []string{}
	for i := range a.Args {
		if a.Args[i].FromClaim != "" {
			continue
		}
		properties[a.Args[i].Name] = a.Args[i].schema()
		required = append(required, a.Args[i].Name)
	}
	return map[string]any{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

// Catalogue holds validated actions by name.
type Catalogue map[string]*Action

// Find returns the named action, or an error that lists some that exist.
func (c Catalogue) Find(name string) (*Action, error) {
	if action := c[name]; action != nil {
		return action, nil
	}
	return nil, fmt.Errorf("there is no action %.80q; the catalogue has %.300s", name, strings.Join(slices.Sorted(maps.Keys(c)), ", "))
}
