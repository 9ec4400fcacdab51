package stdio

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

var systemPATH = []string{"/usr/local/bin", "/usr/bin", "/bin", "/opt/homebrew/bin"}

// Installation is where a server's code lies.
type Installation struct {
	// Program is an absolute path, and PATH the variable with which it runs.
	Program, PATH string
	// Paths are the files and folders of its code.
	Paths []string
	// Searched are the folders in which a program was looked for, and in which another could take its place.
	Searched []string
}

// Locate finds the code that a command line runs: the program, its interpreter, and any script or project among the
// arguments or in env, which holds the variables that the config gives the server.
func Locate(args []string, env map[string]string) (Installation, error) {
	var in Installation
	for _, name := range confine.CodeVariables {
		for _, path := range filepath.SplitList(env[name]) {
			if filepath.IsAbs(path) {
				in.Paths = append(in.Paths, path)
			}
		}
	}
	path := env["PATH"]
	search := filepath.SplitList(path)
	if path == "" {
		search = filepath.SplitList(os.Getenv("PATH"))
	}
	in.Program = in.lookUp(args[0], search)
	if in.Program == "" {
		return in, fmt.Errorf("there is no program %.200q; install it, or write its full path in mcp.command", args[0])
	}
	folders := append([]string{filepath.Dir(in.Program)}, systemPATH...)
	if path != "" {
		folders = search
	}
	in.addProgram(in.Program)
	if name := interpreterOf(in.Program); name != "" {
		if interpreter := in.lookUp(name, slices.Concat(folders, search)); interpreter != "" {
			in.addProgram(interpreter)
			folders = append(folders, filepath.Dir(interpreter))
		}
	}
	// uvx only starts the uv beside it.
	if uvx := confine.RealPath(in.Program); filepath.Base(uvx) == "uvx" {
		in.Paths = append(in.Paths, filepath.Join(filepath.Dir(uvx), "uv"))
	}
	for i, arg := range args[1:] {
		flag := args[i]
		if strings.HasPrefix(arg, "-") {
			flag, arg, _ = strings.Cut(arg, "=")
		}
		switch info, err := os.Stat(arg); {
		case err != nil || !filepath.IsAbs(arg) || !confine.IsCode(flag, arg):
		case info.IsDir():
			in.Paths = append(in.Paths, arg)
		default:
			in.addScript(arg)
		}
	}
	in.PATH = strings.Join(folders, string(filepath.ListSeparator))
	return in, nil
}

// lookUp returns the program with that name in the first of folders that has one, or "".
func (in *Installation) lookUp(name string, folders []string) string {
	if filepath.IsAbs(name) {
		path, _ := exec.LookPath(name) // It is "" if there is none.
		return path
	}
	for _, folder := range folders {
		// A relative folder depends on where the issuer was started, which may be the agent's project.
		if !filepath.IsAbs(folder) {
			continue
		}
		in.Searched = append(in.Searched, folder)
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path
		}
	}
	return ""
}

// interpreterOf returns the program that a script's first line names, or "".
func interpreterOf(path string) string {
	file, err := os.Open(filepath.Clean(path))
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _ := bufio.NewReader(io.LimitReader(file, 512)).ReadString('\n') // A program that is no script has no lines.
	line, isScript := strings.CutPrefix(line, "#!")
	words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return filepath.Base(word) == "env" || word[0] == '-' })
	if !isScript || len(words) == 0 {
		return ""
	}
	return words[0]
}

// addProgram adds a program, with the prefix that it is installed in: that of nvm, conda or a virtual environment.
func (in *Installation) addProgram(program string) {
	for _, path := range []string{program, confine.RealPath(program)} {
		prefix := filepath.Dir(filepath.Dir(path))
		switch {
		case strings.Contains(path, "/node_modules/"):
			in.addModules(path)
		case filepath.Base(filepath.Dir(path)) == "bin" && exists(filepath.Join(prefix, "lib")) && !isShared(prefix):
			in.Paths = append(in.Paths, prefix)
		default:
			in.Paths = append(in.Paths, path)
		}
	}
}

// addScript adds a script with its package: the nearest folder above it that has a manifest, or else its own.
func (in *Installation) addScript(script string) {
	in.Paths = append(in.Paths, script)
	script = confine.RealPath(script)
	in.addModules(script)
	own := filepath.Dir(script)
	for dir := own; !isShared(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "package.json")) || exists(filepath.Join(dir, "pyproject.toml")) {
			own = dir
			break
		}
	}
	if !isShared(own) {
		in.Paths = append(in.Paths, own)
	}
}

// addModules adds each node_modules in which Node.js looks for what the file at path imports.
func (in *Installation) addModules(path string) {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if modules := filepath.Join(dir, "node_modules"); exists(modules) {
			in.Paths = append(in.Paths, modules)
		}
	}
}

// isShared reports whether a folder holds more than one program's files, so that it is no installation.
func isShared(dir string) bool {
	dir, home := confine.RealPath(dir), confine.RealPath(confine.HomeDir())
	shared := []string{confine.RealPath(os.TempDir()), "/tmp", "/usr", "/usr/local"}
	for _, name := range []string{".local", ".config", "Desktop", "Documents", "Downloads"} {
		shared = append(shared, filepath.Join(home, name))
	}
	return confine.Within(home, dir) || slices.Contains(shared, dir)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
