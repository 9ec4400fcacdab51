package backends

import (
	"fmt"
	"slices"

	"github.com/jitissuer/jit-issuer/secret"
)

// Initializer is a Driver that `issuer init` can write a working config for. Its
// methods are called on an empty section.
type Initializer interface {
	// InitFlags lists the flags that it adds to the command, at least one. The first
	// asks for this backend, and the others are an error without it.
	InitFlags() []InitFlag
	// Init returns what to write. It must check each value before it puts that into YAML
	// or Cedar. Its error is shown to the user.
	Init(req InitRequest) (Scaffold, error)
}

// InitFlag is a flag of `issuer init` that takes text.
type InitFlag struct {
	// Name has no leading dashes. In Usage, a word in backquotes names the value.
	Name, Usage string
	// Repeats lets the flag be given several times.
	Repeats bool
	// Alone lets the flag be given without the first, if the config has a backend of this type.
	Alone bool
}

// InitRequest is what the user asked `issuer init` for.
type InitRequest struct {
	// Values holds the flags that do not repeat, and Lists those that do, by name.
	Values map[string]string
	Lists  map[string][]string
	// Write asks for an action that writes, beside the one that reads.
	Write bool
	// Ask asks for a tool map in which each call of that action needs the person's yes.
	Ask bool
	// Existing is the backends of this type in the config that init adds to.
	Existing []InitBackend
	// Others names its backends of other types.
	Others []string
	// Command is how to run init again on the same config, for a step of ToDo.
	Command string
	// URL is the issuer's.
	URL string
}

// InitBackend is a backend that a config already has, with its actions.
type InitBackend struct {
	Name    string
	Driver  Driver
	Actions []Action
}

// Backend returns the existing backend to add to: the one that has the action, or else the only one. If there is
// none, it returns one with the given name and no Driver.
func (r InitRequest) Backend(name, action string) (InitBackend, error) {
	for _, backend := range r.Existing {
		if backend.Grant(action) != nil || len(r.Existing) == 1 {
			return backend, nil
		}
	}
	if len(r.Existing) > 0 {
		return InitBackend{}, fmt.Errorf("the config has several backends for this job, such as %s and %s; "+
			"add the action %s to one by hand, and run this again",
			r.Existing[0].Name, r.Existing[1].Name, action)
	}
	return InitBackend{Name: name}, nil
}

// Grant returns the grant of the backend's action with that name, or nil.
func (b InitBackend) Grant(action string) Grant {
	if i := slices.IndexFunc(b.Actions, func(a Action) bool { return a.Name == action }); i >= 0 {
		return b.Actions[i].Grant
	}
	return nil
}

// Scaffold is a backend's share of the files that `issuer init` writes. Each text ends
// with a line break.
//
// In an existing config, a backend or action is merged into the one of the same name: keys
// and items of lists that are missing are added, and a value that differs is an error.
type Scaffold struct {
	// Backends and Actions are items of those lists in the config file, and Tools is
	// entries of the tool map. All are YAML, indented by two spaces.
	Backends, Actions, Tools string
	// Scope names actions that no tool of the map has, and that an agent under `issuer run` may ask for all the same.
	Scope []string
	// Replaces lists the values that give way instead, such as placeholders.
	Replaces []string
	// Policy is Cedar, with a blank line between rules. One that the file has, by its @id or
	// its content, is not added again.
	Policy string
	// NewSecrets maps the names of files to what each is for. Each gets a random secret.
	NewSecrets map[string]string
	// Secrets maps the names of files to the secrets that the user has given for them.
	Secrets map[string]secret.Value
	// UserSecrets names the secret files that the user will add, to keep them out of git.
	UserSecrets []string
	// ToDo is what the user must do before the backend works, in order. A step's lines
	// after the first are commands.
	ToDo []string
}
