package mcpimport

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/server"
)

var shellProfiles = []string{
	".profile", ".bashrc", ".bash_profile", ".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish",
}

// warn adds what the user should know of the servers that were imported.
func (im *importer) warn() {
	add := func(format string, args ...any) { im.Warnings = append(im.Warnings, fmt.Sprintf(format, args...)) }
	if slices.ContainsFunc(im.imported(), func(s *Server) bool { return s.upstream.command != nil }) {
		for _, gap := range systemGaps() {
			add("servers on stdio cannot be fully confined here: %s; this was accepted for you, as %s in mcp.accept_gaps",
				gap.Text, gap.Name)
		}
	}
	cfg, err := config.Load(im.Config, config.Options{Drivers: im.Drivers})
	if err != nil {
		return // It has just loaded.
	}
	installed, _ := server.Code(cfg)
	for _, s := range im.imported() {
		if strings.HasPrefix(s.entry.list, "projects ") {
			add("%s was only for the project %s, and is now offered wherever the issuer is", s.Name, s.entry.project)
		}
		for _, path := range s.upstream.absent {
			add("%s names %s, which does not exist; "+
				"to let the server make it, add its folder to mcp.write of the backend %s", s.Name, path, s.Backend)
		}
		project := confine.RealPath(s.entry.project)
		inProject := func(path string) bool { return confine.Within(confine.RealPath(path), project) }
		if i := slices.IndexFunc(installed, inProject); i >= 0 && s.upstream.command != nil &&
			!confine.Within(confine.RealPath(confine.HomeDir()), project) {
			add("a server runs code in %s, and an agent that works in %s could change that to get its secrets, "+
				"so issuer run refuses to start there; "+
				"install the server elsewhere", installed[i], project)
			installed = slices.DeleteFunc(installed, inProject)
		}
	}
}

// hardLinks says so if the client's config has another name, under which its old text will live on.
func (im *importer) hardLinks() []string {
	if im.Client == nil {
		return nil
	}
	if info, err := os.Stat(im.Client.Path); err != nil || info.Sys().(*syscall.Stat_t).Nlink < 2 {
		return nil
	}
	return []string{fmt.Sprintf("The other hard links to %s, which keep its old text.", im.Client.Path)}
}

// leftovers says where the secrets that have moved are still to be found.
func (im *importer) leftovers() (steps []string) {
	var secrets, variables, files []string
	for _, s := range im.imported() {
		secrets = append(secrets, s.upstream.secretTexts()...)
		variables = append(variables, s.upstream.variables...)
		files = append(files, s.upstream.files...)
	}
	if secrets == nil {
		return nil
	}
	home := confine.HomeDir()
	if im.Client != nil {
		path := confine.RealPath(im.Client.Path)
		files = slices.Concat(files, copiesOf(path, filepath.Dir(path)),
			copiesOf(path, filepath.Join(home, ".claude", "backups")))
	}
	for _, name := range append([]string{".bash_history", ".zsh_history"}, shellProfiles...) {
		files = append(files, filepath.Join(home, name))
	}
	slices.Sort(files)
	slices.Sort(variables)
	variables = slices.Compact(variables)
	for _, path := range slices.Compact(files) {
		wanted := secrets
		if slices.Contains(shellProfiles, strings.TrimPrefix(path, home+"/")) {
			wanted = slices.Concat(secrets, variables)
		}
		if lines := linesWith(path, wanted); lines != "" {
			steps = append(steps, fmt.Sprintf("The secret in %s, at line %s.", path, lines))
		}
	}
	if variables != nil {
		steps = append(steps, fmt.Sprintf("%s, from wherever your shell gets it: an agent inherits your environment.",
			strings.Join(variables, " and ")))
	}
	if im.Client != nil {
		if tree := scaffold.GitWorkTree(filepath.Dir(confine.RealPath(im.Client.Path))); tree != "" {
			steps = append(steps, fmt.Sprintf("Any commit in %s that has the old %s.", tree, filepath.Base(im.Client.Path)))
		}
	}
	return append(steps,
		fmt.Sprintf("The secrets themselves, at their services, since agents could read them until now. Put new ones in %s.",
			filepath.Join(im.dir, secretsFolder)))
}

// copiesOf returns the files in dir that are named after a file, as its backups and an editor's swap files are.
func copiesOf(path, dir string) (copies []string) {
	stem := strings.TrimPrefix(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), ".")
	entries, _ := os.ReadDir(dir) // There may be no such folder.
	for _, entry := range entries {
		if entry.Type().IsRegular() && strings.Contains(entry.Name(), stem) {
			copies = append(copies, filepath.Join(dir, entry.Name()))
		}
	}
	return copies
}

// linesWith returns the numbers of the first few lines of a file that have any of the texts.
func linesWith(path string, texts []string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxClientBytes {
		return ""
	}
	content, _ := os.ReadFile(filepath.Clean(path)) // What cannot be read is not reported.
	var numbers []string
	for i, line := range strings.Split(string(content), "\n") {
		if len(numbers) < 10 && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(line, text) }) {
			numbers = append(numbers, fmt.Sprint(i+1))
		}
	}
	return strings.Join(numbers, ", ")
}
