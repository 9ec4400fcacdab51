// Package scaffold writes a folder from which an issuer runs at once: a config, a
// policy and local identities. It also adds to an existing config, and keeps the text that is there.
package scaffold

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/tokens"
)

// ConfigName is the usual name of the config file.
const ConfigName = "issuer.yaml"

const (
	ignoreName = ".gitignore"

	configAbout = "providers, backends and the catalogue of actions"
	policyAbout = "who may do what"
	toolsAbout  = "the action that each tool asks for under issuer run"
	ignoreAbout = "keeps the private files and the data out of git"
)

// Options says what to write.
type Options struct {
	// Listen is a loopback address and a port.
	Listen string
	Parts  []backends.Scaffold
	// Check, if set, validates the config file once the files are written. If it fails, they are removed.
	Check func(configPath string) error
}

//go:embed issuer.yaml.tmpl
var configTemplate string

const policyHeader = `// Who may do what, in Cedar. Nothing is allowed unless a permit says so, and a
// forbid overrides every permit. After an edit, run: issuer check --offline
`

// Write fills dir, which it makes if need be, and returns what it wrote. If it
// fails, it leaves no file behind.
func Write(dir string, opts Options) ([]File, error) {
	files, err := filesFor(opts)
	if err != nil {
		return nil, err
	}
	if err := Create(dir, files); err != nil {
		return nil, err
	}
	if opts.Check != nil {
		if err := opts.Check(filepath.Join(dir, files[0].Name)); err != nil {
			return nil, errors.Join(fmt.Errorf("that makes a faulty config, so nothing was written: %w", err),
				removeFiles(dir, files))
		}
	}
	ignore := File{Name: ignoreName, About: ignoreAbout, Text: []byte("/data/\n" + ignoreLines(files, opts.Parts))}
	if err := appendTo(filepath.Join(dir, ignore.Name), ignore.Text); err != nil {
		return nil, errors.Join(err, removeFiles(dir, files))
	}
	return append(files, ignore), nil
}

// ignoreLines returns the lines of a .gitignore for the private files, and for those that the user will add.
func ignoreLines(files []File, parts []backends.Scaffold) (text string) {
	for _, file := range files {
		if file.Private {
			text += "/" + filepath.ToSlash(file.Name) + "\n"
		}
	}
	for _, part := range parts {
		for _, name := range part.UserSecrets {
			text += "/" + name + "\n"
		}
	}
	return text
}

// secretFiles returns the files of a part's secrets, new and given.
func secretFiles(part backends.Scaffold) (files []File) {
	for _, name := range slices.Sorted(maps.Keys(part.NewSecrets)) {
		files = append(files,
			File{Name: name, About: part.NewSecrets[name], Private: true, Text: []byte(rand.Text() + "\n")})
	}
	for _, name := range slices.Sorted(maps.Keys(part.Secrets)) {
		files = append(files, File{
			Name: name, About: "a private copy of the secret that you named", Private: true,
			Text: []byte(part.Secrets[name].Reveal()),
		})
	}
	return files
}

// scopeItems returns a part's items for the tool map's scope.
func scopeItems(part backends.Scaffold) (text string) {
	for _, action := range part.Scope {
		text += "  - " + action + "\n"
	}
	return text
}

// filesFor returns the files to write, the config file first.
func filesFor(opts Options) ([]File, error) {
	if address, err := netip.ParseAddrPort(opts.Listen); err != nil || !address.Addr().IsLoopback() || address.Port() == 0 {
		return nil, fmt.Errorf("%q is not a loopback address with a port, such as 127.0.0.1:8400; "+
			"to serve others, set url, listen and tls in the config afterwards", opts.Listen)
	}
	var config bytes.Buffer
	if err := template.Must(template.New("").Parse(configTemplate)).Execute(&config, opts); err != nil {
		return nil, err
	}
	policy, tools, scope, others := policyHeader, "", "", []File{}
	for _, part := range opts.Parts {
		policy += "\n" + part.Policy
		tools += part.Tools
		scope += scopeItems(part)
		others = append(others, secretFiles(part)...)
	}
	if tools != "" {
		tools = "tools:\n" + tools
	}
	if scope != "" {
		tools += "scope:\n" + scope
	}
	if tools != "" {
		others = append(others, File{Name: toolmap.FileName, About: toolsAbout, Text: []byte(tools)})
	}
	files := []File{
		{Name: ConfigName, About: configAbout, Text: config.Bytes()},
		{Name: "policy.cedar", About: policyAbout, Text: []byte(policy)},
	}
	for _, role := range []tokens.Role{tokens.Principal, tokens.Agent, tokens.Admin} {
		key, err := tokens.NewKey()
		if err != nil {
			return nil, err
		}
		name := localid.KeyFile(role)
		files = append(files,
			File{Name: name, About: fmt.Sprintf("the key that vouches for %ss", role), Private: true, key: key},
			File{
				Name: strings.TrimSuffix(name, ".pem") + ".jwks.json", About: "its public half",
				Text: append(key.JWKS(), '\n'),
			})
	}
	return append(files, others...), nil
}
