package scaffold

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

// Added is what Add did.
type Added struct {
	// Files is those that it made or changed, and is empty if the config had everything.
	Files    []File
	Warnings []string
}

// addition is the pending changes to the files of one config.
type addition struct {
	drivers                       map[string]func() backends.Driver
	config, policy, tools, ignore *document
	secrets                       []File
}

// Add merges parts into the config at path, its policy and its tool map. partsFor is given the config as it is. The
// result is loaded before any file is replaced, and after a failure all are as they were.
func Add(
	path string, drivers map[string]func() backends.Driver, partsFor func(*config.Config) ([]backends.Scaffold, error),
) (Added, error) {
	dir := filepath.Dir(path)
	lock, err := os.Open(dir) //nolint:gosec // The user names the folder.
	if err != nil {
		return Added{}, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil { //nolint:gosec // A descriptor fits an int.
		return Added{}, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	before, err := config.Load(path, config.Options{Drivers: drivers})
	if err != nil {
		return Added{}, fmt.Errorf("mend the config before adding to it:\n%w", err)
	}
	parts, err := partsFor(before)
	if err != nil {
		return Added{}, err
	}
	a := &addition{
		drivers: drivers,
		config:  &document{path: path, about: configAbout},
		policy:  &document{path: string(before.PolicyFile), about: policyAbout},
		tools:   &document{path: filepath.Join(dir, toolmap.FileName), about: toolsAbout},
		ignore:  &document{path: filepath.Join(dir, ignoreName), about: ignoreAbout},
	}
	if err := a.merge(parts); err != nil {
		return Added{}, fmt.Errorf("nothing was written: %w", err)
	}
	after, err := a.check()
	if err != nil {
		return Added{}, fmt.Errorf("that makes a faulty config, so nothing was written: %w", err)
	}
	if err := a.commit(); err != nil {
		return Added{}, err
	}
	added := Added{Files: append([]File{}, a.secrets...), Warnings: broadPermits(a.policy.text, before, after)}
	for _, d := range a.changed() {
		absolute, _ := filepath.Abs(d.path) // Loading the config has needed the working folder.
		name, _ := filepath.Rel(filepath.Dir(before.Path), absolute)
		added.Files = append(added.Files, File{Name: name, About: d.about})
	}
	return added, nil
}

// documents returns the files in the order in which they are written. Each depends only on those before it.
func (a *addition) documents() []*document { return []*document{a.ignore, a.config, a.policy, a.tools} }

func (a *addition) changed() []*document {
	return slices.DeleteFunc(a.documents(), func(d *document) bool { return bytes.Equal(d.bytes(), d.old) })
}

func (a *addition) merge(parts []backends.Scaffold) error {
	for _, d := range a.documents() {
		if err := d.read(); err != nil {
			return err
		}
	}
	if a.tools.info != nil {
		if _, err := toolmap.Read(a.tools.path); err != nil {
			return err
		}
	}
	for _, part := range parts {
		old := a.config.text
		if err := a.config.mergeYAML("backends", part.Backends, part.Replaces); err != nil {
			return err
		}
		if a.config.text == old {
			part.NewSecrets = nil // The backend has them already.
		}
		a.secrets = append(a.secrets, secretFiles(part)...)
		err := cmp.Or(a.config.mergeYAML("actions", part.Actions, part.Replaces), a.policy.mergePolicy(part.Policy),
			a.tools.mergeTools(part.Tools), a.tools.mergeYAML("scope", scopeItems(part), nil))
		if err != nil {
			return err
		}
	}
	a.secrets = slices.DeleteFunc(a.secrets, func(f File) bool {
		old, err := os.ReadFile(filepath.Join(filepath.Dir(a.config.path), f.Name))
		return err == nil && bytes.Equal(old, f.Text)
	})
	for line := range strings.Lines(ignoreLines(a.secrets, parts)) {
		if !slices.Contains(strings.Fields(a.ignore.text), strings.TrimSpace(line)) {
			a.ignore.insert(len(a.ignore.text), line)
		}
	}
	return nil
}

// check loads drafts of the files. They are beside the config, since its paths are relative to its folder.
func (a *addition) check() (_ *config.Config, err error) {
	var drafts, renames []string
	for _, d := range []*document{a.config, a.policy, a.tools} {
		draft, err := writeTemp(filepath.Dir(a.config.path), d.bytes())
		if err != nil {
			return nil, err
		}
		defer os.Remove(draft) //nolint:errcheck // Nothing reads a draft that stays.
		drafts = append(drafts, draft)
		renames = append(renames, filepath.Base(draft), filepath.Base(d.path)) // Errors name the real files.
	}
	cfg, err := config.Load(drafts[0], config.Options{Drivers: a.drivers, Overrides: map[string]string{"policy": drafts[1]}})
	if err == nil {
		_, err = toolmap.Read(drafts[2])
	}
	if err != nil {
		return nil, errors.New(strings.NewReplacer(renames...).Replace(err.Error()))
	}
	return cfg, nil
}

func (a *addition) commit() error {
	dir := filepath.Dir(a.config.path)
	for _, file := range a.secrets {
		if _, err := os.Lstat(filepath.Join(dir, file.Name)); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s already exists, so nothing was written; "+
				"give it another name, also in the config if that uses it", filepath.Join(dir, file.Name))
		}
	}
	if err := Create(dir, a.secrets); err != nil {
		return err
	}
	changed := a.changed()
	for i, d := range changed {
		if err := d.replace(d.bytes()); err != nil {
			for _, done := range slices.Backward(changed[:i]) {
				err = errors.Join(err, done.restore())
			}
			return errors.Join(fmt.Errorf("the job was not added: %w", err), removeFiles(dir, a.secrets))
		}
	}
	return nil
}
