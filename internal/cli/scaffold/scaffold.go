// Package scaffold writes a folder from which an issuer runs at once: a config, a
// policy and local identities. It also adds to an existing config, and keeps the text that is there.
package scaffold

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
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

// File is one file of the folder.
type File struct {
	// Name is relative to the folder, and About says what it is in a few words.
	Name  string `json:"name"`
	About string `json:"about"`
	// Private files are for their owner alone, and hidden from git.
	Private bool   `json:"private"`
	Text    []byte `json:"-"`

	// key, if set, is saved in place of Text.
	key *tokens.Key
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
			return nil, errors.Join(fmt.Errorf("that makes a faulty config, so nothing was written: %w", err), remove(dir, files))
		}
	}
	ignore := File{Name: ignoreName, About: ignoreAbout, Text: []byte("/data/\n" + ignoreLines(files, opts.Parts))}
	if err := appendTo(filepath.Join(dir, ignore.Name), ignore.Text); err != nil {
		return nil, errors.Join(err, remove(dir, files))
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
		files = append(files, File{Name: name, About: part.NewSecrets[name], Private: true, Text: []byte(rand.Text() + "\n")})
	}
	for _, name := range slices.Sorted(maps.Keys(part.Secrets)) {
		files = append(files, File{Name: name, About: "a private copy of the secret that you named", Private: true, Text: []byte(part.Secrets[name].Reveal())})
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
		policy, tools, scope = policy+"\n"+part.Policy, tools+part.Tools, scope+scopeItems(part)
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
			File{Name: strings.TrimSuffix(name, ".pem") + ".jwks.json", About: "its public half", Text: append(key.JWKS(), '\n')})
	}
	return append(files, others...), nil
}

// Create writes all the files into dir, or none if any exists.
func Create(dir string, files []File) error {
	for i, file := range files {
		path := filepath.Join(dir, file.Name)
		err := file.create(path)
		if errors.Is(err, fs.ErrExist) {
			err = fmt.Errorf("%s already exists, so nothing was written; name another folder, or move it away", path)
		}
		if err != nil {
			return errors.Join(err, remove(dir, files[:i]))
		}
	}
	return nil
}

func (f File) create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	if f.key != nil {
		return f.key.Save(path)
	}
	mode := fs.FileMode(0o644)
	if f.Private {
		mode = 0o600
	}
	file, err := os.OpenFile(filepath.Clean(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(f.Text)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func remove(dir string, files []File) (err error) {
	for _, file := range slices.Backward(files) {
		err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name)))
	}
	return err
}

// appendTo adds text to the end of a file, which it creates if need be: a project often has a .gitignore already.
func appendTo(path string, text []byte) error {
	if old, _ := os.ReadFile(filepath.Clean(path)); len(old) > 0 { // OpenFile below reports any error.
		text = append([]byte("\n"), text...)
	}
	file, err := os.OpenFile(filepath.Clean(path), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644) //nolint:gosec // It holds no secret.
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// GitWorkTree returns the top of the git work tree that dir is in, or "".
func GitWorkTree(dir string) string {
	dir, _ = filepath.Abs(dir) // On failure there is nothing to search.
	dir, _ = filepath.EvalSymlinks(dir)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}
