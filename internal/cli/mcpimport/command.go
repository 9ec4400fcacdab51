package mcpimport

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

func (u *upstream) fromCommand(x *expander) error {
	dir := x.entry.project
	if cwd := x.text("cwd"); cwd != "" {
		dir = x.path(dir, cwd)
	}
	env, err := u.environment(x, dir)
	if err != nil {
		return err
	}
	x.own = env
	words := append([]string{x.text("command")}, x.list("args")...)
	if len(words) == 1 && !exists(words[0]) && !strings.ContainsAny(words[0], `"'\`) {
		words = strings.Fields(words[0]) // Cursor takes a whole command line.
	}
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		for words = words[1:]; len(words) > 1 && strings.Contains(words[0], "="); words = words[1:] {
			name, value, _ := strings.Cut(words[0], "=")
			env[name] = value
		}
	}
	isMCPRemote := func(word string) bool { return strings.Split(filepath.Base(word), "@")[0] == "mcp-remote" }
	if i := slices.IndexFunc(words, isMCPRemote); i >= 0 {
		return u.fromMCPRemote(x, words[i+1:])
	}
	if err := u.findProgram(x, dir, words); err != nil {
		return err
	}
	if err := u.takeArguments(x, dir, words[1:]); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if x.isSecret(name, env[name]) {
			u.secrets[name] = env[name]
			continue
		}
		u.plain[name] = x.path(dir, env[name])
		if name != "PATH" && name != "HOME" && !slices.Contains(confine.CodeVariables, name) {
			readOnly := strings.Contains(name, "CRED") || strings.Contains(name, "KEY") || strings.Contains(name, "CERT")
			u.allowPath(u.plain[name], readOnly)
		}
	}
	delete(u.plain, "HOME")
	u.read, u.write = append(u.read, x.opts.Read...), append(u.write, x.opts.Write...)
	return nil
}

func (u *upstream) environment(x *expander, dir string) (env map[string]string, err error) {
	env = map[string]string{}
	if file := x.text("envFile"); file != "" {
		u.files = []string{x.path(dir, file)}
		if env, err = readEnvFile(u.files[0]); err != nil {
			return nil, err
		}
	}
	for _, name := range x.list("env_vars") {
		if os.Getenv(name) != "" || secretName().MatchString(name) {
			env[name] = x.variable(name)
		}
	}
	maps.Copy(env, x.table("env"))
	return env, nil
}

// fromMCPRemote reads the arguments of mcp-remote, which only carries stdio to a URL. The issuer goes there itself.
func (u *upstream) fromMCPRemote(x *expander, args []string) error {
	var address string
	headers := map[string]string{}
	for i, arg := range args {
		switch before := args[max(i-1, 0)]; {
		case before == "--header" && i > 0:
			name, value, _ := strings.Cut(arg, ":")
			headers[strings.TrimSpace(name)] = value
		case before == "--ignore-tool" && i > 0:
			return errors.New("it has mcp-remote leave tools out; remove --ignore-tool, and delete those actions afterwards")
		case address == "" && strings.Contains(arg, "://"):
			address = arg
		}
	}
	return u.fromURL(x, address, headers)
}

func (u *upstream) findProgram(x *expander, dir string, words []string) error {
	if len(words) == 0 {
		return errors.New("its command is empty")
	}
	if confine.StartsContainer(words[0]) {
		return errors.New("a container is beyond the issuer's confinement; " +
			"use the server's own package or its URL, or run the container yourself and import its HTTP address")
	}
	// A client that starts the issuer may give it another PATH.
	program, err := exec.LookPath(x.path(dir, words[0]))
	if err != nil || !filepath.IsAbs(program) {
		return errors.New("its program was not found; install it, or put it on PATH")
	}
	if filepath.Base(program) == "npx" && len(words) > 1 && exists(filepath.Join(dir, "node_modules", ".bin", words[1])) {
		return errors.New("npx runs it from the project's node_modules, which an agent can write; " +
			"write npx -y PACKAGE@VERSION")
	}
	u.command = []string{program}
	return nil
}

// takeArguments adds the command's arguments, gives it the files that they name, and moves a secret out of them.
func (u *upstream) takeArguments(x *expander, dir string, args []string) error {
	variable, before := x.opts.TokenVariables[x.entry.Name], ""
	for _, arg := range args {
		flag, value, isJoined := strings.Cut(arg, "=")
		isJoined = isJoined && !strings.ContainsAny(flag, ":/ ")
		// A token may start with a dash too.
		isFlag := !isJoined && strings.HasPrefix(arg, "-") && !looksRandom(arg) && !holdsSecret(arg) &&
			!x.refersToSecret(arg)
		if !isJoined {
			flag, value = "", arg
			if strings.HasPrefix(before, "-") && !strings.Contains(before, "=") && !isFlag {
				flag = before
			}
		}
		before = arg
		switch {
		case isFlag || !x.isSecret(flag, value) || slices.Contains(x.opts.Public, x.entry.Name):
			path := x.path(dir, value)
			u.command = append(u.command, strings.TrimSuffix(arg, value)+path)
			if !confine.IsCode(flag, path) {
				u.allowPath(path, false)
			}
		case variable == "" || u.secrets[variable] != "":
			return fmt.Errorf("it has a secret among its arguments, where every process can read it; "+
				"find the variable in which the server takes that, "+
				"and add: --token-variable %s=VARIABLE (or, if it is no secret: --public %[1]s)", x.entry.Name)
		default:
			u.secrets[variable] = value
			if !isJoined && secretName().MatchString(flag) {
				u.command = u.command[:len(u.command)-1]
			}
		}
	}
	return nil
}

// allowPath lets the server reach a path that its config names, if there is such a file.
func (u *upstream) allowPath(path string, readOnly bool) {
	switch {
	case !filepath.IsAbs(path):
	case !exists(path):
		if dir := filepath.Dir(path); dir != "/" && exists(dir) {
			u.absent = append(u.absent, path)
		}
	case readOnly:
		u.read = append(u.read, path)
	default:
		u.write = append(u.write, path)
	}
}
