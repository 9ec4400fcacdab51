package mcpimport

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

var reference = lazy.Regexp(`\$\{([^{}]+)\}`)

// expander reads an entry's keys, and replaces the references in them as its client would. It keeps the first error.
type expander struct {
	entry Entry
	opts  *Options
	err   error
	// own holds the entry's variables, to which mcp-remote lets its arguments refer.
	own map[string]string
	// variables holds the values that came from the user's environment, by name, and inputs those that were asked for.
	variables map[string]string
	inputs    []string
}

func (x *expander) fail(format string, args ...any) {
	x.err = cmp.Or(x.err, fmt.Errorf(format, args...))
}

// text returns the first of the keys that the entry has, expanded.
func (x *expander) text(keys ...string) string {
	for _, key := range keys {
		if value := x.entry.Keys[key]; value != nil {
			return x.scalar(key, value)
		}
	}
	return ""
}

func (x *expander) list(key string) (texts []string) {
	items, ok := x.entry.Keys[key].([]any)
	if !ok && x.entry.Keys[key] != nil {
		x.fail("its %s is not a list", key)
	}
	for _, item := range items {
		texts = append(texts, x.scalar(key, item))
	}
	return texts
}

func (x *expander) table(key string) map[string]string {
	members, ok := x.entry.Keys[key].(map[string]any)
	if !ok && x.entry.Keys[key] != nil {
		x.fail("its %s is not an object", key)
	}
	texts := map[string]string{}
	for name, member := range members {
		if member != nil {
			texts[name] = x.scalar(key, member)
		}
	}
	return texts
}

func (x *expander) scalar(key string, value any) string {
	switch value := value.(type) {
	case string:
		return reference().ReplaceAllStringFunc(value, func(whole string) string {
			return x.resolve(whole[2 : len(whole)-1])
		})
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case bool, int64:
		return fmt.Sprint(value)
	}
	x.fail("its %s has a value that is not text", key)
	return ""
}

func (x *expander) resolve(name string) string {
	if id, ok := strings.CutPrefix(name, "input:"); ok {
		value, err := x.opts.Input(id)
		x.err = cmp.Or(x.err, err)
		x.inputs = append(x.inputs, value)
		return value
	}
	switch name {
	case "workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR":
		return x.entry.project
	case "workspaceFolderBasename":
		return filepath.Base(x.entry.project)
	case "userHome":
		return x.variable("HOME")
	case "pathSeparator", "/":
		return "/"
	}
	name, fallback, hasFallback := strings.Cut(strings.TrimPrefix(name, "env:"), ":-")
	switch {
	case x.own[name] != "":
		return x.own[name]
	case hasFallback && os.Getenv(name) == "":
		return fallback
	}
	return x.variable(name)
}

func (x *expander) variable(name string) string {
	value := os.Getenv(name)
	if value == "" {
		x.fail("it needs the variable %.80s; set that, and run this again", name)
	}
	x.variables[name] = value
	return value
}

// path returns the absolute form of an argument that names a file, and any other as it is.
func (x *expander) path(dir, arg string) string {
	if rest, ok := strings.CutPrefix(arg, "~/"); ok {
		return filepath.Join(x.variable("HOME"), rest)
	}
	// A bare word is more likely a subcommand or a package than a file of that name.
	if full := filepath.Join(dir, arg); !filepath.IsAbs(arg) && strings.ContainsAny(arg, "./") && exists(full) {
		return full
	}
	return arg
}

// readEnvFile reads the lines NAME=VALUE of an entry's envFile.
func readEnvFile(path string) (map[string]string, error) {
	text, err := setting.File(path).Read()
	env := map[string]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(text), "\r", "\n")) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "export ")
		if line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(line, "=")
		value = strings.TrimSpace(value)
		if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
			value, _, ok = strings.Cut(value[1:], value[:1])
		} else {
			value, _, _ = strings.Cut(value, " #")
		}
		if !ok || strings.Contains(value, `\`) {
			return nil, errors.New("its envFile has a line that is not a plain NAME=VALUE; move that into env")
		}
		env[strings.TrimSpace(name)] = value
	}
	return env, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
