package mcpimport

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// OfURL returns the entry for a server over HTTP. Each header is written "Name: value".
func OfURL(name, address string, headers []string) (Entry, error) {
	table := map[string]any{}
	for _, header := range headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return Entry{}, errors.New("write a header as 'Name: value', and a secret in it as ${VARIABLE}")
		}
		table[name] = value
	}
	return Entry{Name: cmp.Or(name, nameOfURL(address)), Keys: map[string]any{"url": address, "headers": table}}, nil
}

// OfCommand returns the entry for a server on stdio. Each variable is NAME=VALUE, or a NAME to take from the environment.
func OfCommand(name string, command, variables []string) (Entry, error) {
	if name == "" {
		return Entry{}, errors.New("give the server a --name, with which the names of its tools will start")
	}
	env, args := map[string]any{}, []any{}
	for _, variable := range variables {
		name, value, hasValue := strings.Cut(variable, "=")
		if !hasValue {
			value = "${" + name + "}"
		}
		env[name] = value
	}
	for _, arg := range command[1:] {
		args = append(args, arg)
	}
	dir, err := os.Getwd()
	return Entry{Name: name, Keys: map[string]any{"command": command[0], "args": args, "env": env}, project: dir}, err
}

// Choose returns the client's servers that have one of the names, or all if there are none. The issuer's own is never
// among them.
func (c *Client) Choose(names []string) ([]Entry, error) {
	var chosen []Entry
	var all []string
	for _, e := range c.Entries {
		command, _ := e.Keys["command"].(string)
		args, _ := e.Keys["args"].([]any)
		isIssuer := len(args) > 0 && args[0] == "mcp" &&
			(e.Name == issuerEntryName || filepath.Base(command) == issuerEntryName)
		switch {
		case isIssuer:
			continue
		case e.Name == issuerEntryName:
			return nil, fmt.Errorf("%s has a server named %s that does not run issuer mcp; rename it",
				c.Path, issuerEntryName)
		case len(names) == 0 || slices.Contains(names, e.Name):
			chosen = append(chosen, e)
		}
		all = append(all, e.Name)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(all, name) }); i >= 0 {
		return nil, fmt.Errorf("%s has no server %.80q; it has %.80q", c.Path, names[i], all)
	}
	return chosen, nil
}

// checkOwnEntry refuses a client whose entry for the issuer names another config than the one that gets the servers.
func (c *Client) checkOwnEntry(config string) error {
	for _, e := range c.Entries {
		args, _ := e.Keys["args"].([]any)
		i := slices.Index(args, any("--config"))
		if e.Name == issuerEntryName && i >= 0 && i+1 < len(args) && args[i+1] != config {
			return fmt.Errorf("the issuer in %s has the config %v, and would not offer these servers; "+
				"name that with --config", c.Path, args[i+1])
		}
	}
	return nil
}
