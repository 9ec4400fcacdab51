package mcpimport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

// The folders, beside the config, for the servers' secrets and pins.
const (
	secretsFolder = "mcp-secrets"
	pinsFolder    = "mcp-pins"
)

var notInName = lazy.Regexp(`[^A-Za-z0-9_-]+`)

// nameFrom makes a part of a name, of at most size characters, from any text.
func nameFrom(text string, size int) string {
	name := strings.TrimLeft(notInName().ReplaceAllString(text, "-"), "-_")
	return cmp.Or(strings.TrimRight(name[:min(len(name), size)], "-"), "mcp")
}

// section is a gateway backend in the config file.
type section struct {
	Name           string `yaml:"name,omitempty"`
	Type           string `yaml:"type,omitempty"`
	Upstream       string `yaml:"upstream,omitempty"`
	AllowPlainHTTP bool   `yaml:"allow_plain_http,omitempty"`
	SecretFile     string `yaml:"secret_file,omitempty"`
	SecretScheme   string `yaml:"secret_scheme,omitempty"`
	SecretQuery    string `yaml:"secret_query,omitempty"`
	MCP            struct {
		Path          string            `yaml:"path,omitempty"`
		Headers       map[string]string `yaml:"headers,omitempty"`
		SecretHeaders map[string]string `yaml:"secret_headers,omitempty"`
		Command       []string          `yaml:"command,omitempty,flow"`
		Env           map[string]string `yaml:"env,omitempty"`
		SecretEnv     map[string]string `yaml:"secret_env,omitempty"`
		Read          []string          `yaml:"read,omitempty,flow"`
		Write         []string          `yaml:"write,omitempty,flow"`
		AcceptGaps    []string          `yaml:"accept_gaps,omitempty,flow"`
		Pins          string            `yaml:"pins"`
	} `yaml:"mcp"`
}

// section returns the upstream as a backend of that name, and the files of its secrets.
func (u *upstream) section(name string, gaps []string, allowPlainHTTP bool) (s section, secrets []scaffold.File) {
	keep := func(label, value string) string {
		file := secretsFolder + "/" + name + "." + notInName().ReplaceAllString(label, "-")
		secrets = append(secrets,
			scaffold.File{Name: file, About: "a secret of " + name, Private: true, Text: []byte(value + "\n")})
		return file
	}
	files := map[string]string{}
	for _, label := range slices.Sorted(maps.Keys(u.secrets)) {
		files[label] = keep(label, u.secrets[label])
	}
	s.Name, s.Type, s.MCP.Pins = name, "gateway", pinsFolder+"/"+name+".json"
	if u.command != nil {
		s.MCP.Command, s.MCP.Env, s.MCP.SecretEnv = u.command, u.plain, files
		s.MCP.Read, s.MCP.Write, s.MCP.AcceptGaps = u.read, u.write, gaps
		return s, secrets
	}
	s.Upstream, s.AllowPlainHTTP = u.origin, allowPlainHTTP && setting.IsPlainOffLoopback(u.origin)
	s.MCP.Path, s.MCP.Headers, s.MCP.SecretHeaders, s.SecretQuery = u.path, u.plain, files, u.secretQuery
	if u.mainSecret != "" {
		s.SecretFile = keep(cmp.Or(u.secretQuery, u.secretHeader), u.mainSecret)
	}
	if u.secretHeader != "" && u.scheme != "Bearer" {
		s.SecretScheme = cmp.Or(u.scheme, "(none)")
	}
	return s, secrets
}

// address says where the server is, without its query.
func (u *upstream) address() string {
	if u.command != nil {
		return strings.Join(u.command, " ")
	}
	path, _, _ := strings.Cut(u.path, "?")
	return u.origin + path
}

// nameOfURL returns the part of a server's host that names its service.
func nameOfURL(text string) string {
	address, err := url.Parse(text)
	if err != nil || setting.IsLoopback(address.Hostname()) {
		return "local"
	}
	labels := strings.Split(address.Hostname(), ".")
	return labels[max(0, len(labels)-2)]
}

// yamlListItems returns values as items of a list in the config file.
func yamlListItems[T any](values ...T) string {
	if len(values) == 0 {
		return ""
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_, _ = encoder.Encode(map[string][]T{"list": values}), encoder.Close() // They are plain data.
	return strings.TrimPrefix(text.String(), "list:\n")
}

// decode fills in driver from the section, as if that were loaded from the config file in dir.
func (s section) decode(dir string, driver backends.Driver) error {
	s.Name, s.Type = "", ""
	draft, err := os.CreateTemp(dir, ".issuer-import-*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name()) //nolint:errcheck // It holds no secret.
	if err := errors.Join(yaml.NewEncoder(draft).Encode(s), draft.Close()); err != nil {
		return err
	}
	root, err := yamlfile.Read(draft.Name())
	if err != nil {
		return err
	}
	root.Decode(driver)
	if err := root.Err(); err != nil {
		// Drop the position in the draft, which the user never sees.
		text := err.Error()
		_, fault, _ := strings.Cut(text[strings.Index(text, filepath.Base(draft.Name()))+1:], ": ")
		return errors.New(strings.ReplaceAll(fault, "set allow_plain_http: true beside it", "add --allow-plain-http"))
	}
	return nil
}

// listTools starts a backend's server, or connects to it, and returns its tools.
func listTools(ctx context.Context, name string, driver backends.Driver, sandbox backends.Sandbox) (pins.Set, error) {
	b, err := driver.Open(ctx, backends.Env{
		Name: name, Log: slog.New(slog.DiscardHandler), Now: time.Now, Sandbox: func() backends.Sandbox { return sandbox },
	})
	if err != nil {
		return nil, err
	}
	defer b.Close()
	lister, ok := b.(pins.Lister)
	if !ok {
		return nil, fmt.Errorf("the backend %s is not an MCP server", name)
	}
	return lister.ListTools(ctx)
}
