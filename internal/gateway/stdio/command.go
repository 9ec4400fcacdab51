// Package stdio runs an MCP server that speaks on its standard streams. The server is confined, has a home of its own,
// and ends with all its children when it is told to or when the issuer dies.
package stdio

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/secret"
)

var (
	// trustVariables name files of certificates, and pass from the issuer's environment, as plainVariables do.
	trustVariables = []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"}
	plainVariables = []string{"LANG", "LC_ALL", "TZ", "NO_PROXY", "no_proxy"}
	proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"}
)

// Command describes a server's process.
type Command struct {
	// Args starts with the program.
	Args    []string
	Env     map[string]string
	Secrets map[string]secret.Value
	// Home is its home and working folder, which is made if need be. It may lie in a folder of Hide.
	Home string
	// Read and Write are what it may reach beside its installation. Hide stays out of reach, and Protect unchanged.
	Read, Write, Hide, Protect []string
	// AcceptGaps names the parts of confinement that it may go without.
	AcceptGaps []string
}

// job is what a supervisor is to start.
type job struct {
	Path, Dir          string
	Args, Env          []string
	Read, Write        []string
	Hide, Protect      []string
	Expose, AcceptGaps []string
}

func (c Command) job() (*job, error) {
	found, err := Locate(c.Args, c.Env)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkAboveHome(), makeHome(c.Home)); err != nil {
		return nil, err
	}
	j := &job{
		Path: found.Program, Dir: c.Home, Args: append([]string{found.Program}, c.Args[1:]...), AcceptGaps: c.AcceptGaps,
		Read: slices.Concat(found.Paths, c.Read), Write: append(slices.Clone(c.Write), c.Home), Expose: []string{c.Home},
		Hide:    slices.Concat(c.Hide, confine.LongLivedCredentials(), confine.ToolCredentials(nil), mcpClientCredentials()),
		Protect: slices.Concat(found.Paths, c.Protect),
	}
	env := map[string]string{
		"HOME": c.Home, "TMPDIR": filepath.Join(c.Home, "tmp"), "PATH": found.PATH,
		"npm_config_update_notifier": "false",
		// uv would link files from its cache, and make a project's environment in the project.
		"UV_LINK_MODE": "copy", "UV_PROJECT_ENVIRONMENT": filepath.Join(c.Home, "venv"),
	}
	for _, name := range slices.Concat(trustVariables, plainVariables, proxyVariables) {
		value := os.Getenv(name)
		// A proxy's password is one of the user's credentials.
		proxy, err := url.Parse(value)
		mayHavePassword := strings.Contains(value, "@") && (err != nil || proxy.User != nil || proxy.Host == "")
		if value == "" || mayHavePassword {
			continue
		}
		env[name] = value
		if slices.Contains(trustVariables, name) {
			j.Read = append(j.Read, filepath.SplitList(value)...)
		}
	}
	maps.Copy(env, c.Env)
	for name, value := range c.Secrets {
		env[name] = value.Reveal()
	}
	j.Read, j.Hide, j.Protect = absolute(j.Read), absolute(j.Hide), absolute(j.Protect)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		j.Env = append(j.Env, name+"="+env[name])
	}
	return j, nil
}

// mcpClientCredentials returns where MCP clients keep their own logins, and other servers' tokens.
func mcpClientCredentials() (paths []string) {
	for _, name := range []string{".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".codex/config.toml", ".cursor/mcp.json"} {
		if path := filepath.Join(confine.HomeDir(), name); exists(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// absolute drops empty paths and makes the rest absolute, since the supervisor has another working folder.
func absolute(paths []string) (all []string) {
	for _, path := range paths {
		if full, err := filepath.Abs(path); err == nil && path != "" {
			all = append(all, full)
		}
	}
	return all
}

// makeHome makes the home, with a package.json at which npm's search for a project ends.
func makeHome(home string) error {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return err
	}
	// The server has had this folder, and may have left links in it.
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	file, err := root.OpenFile("package.json", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.WriteString("{}\n")
		err = errors.Join(err, file.Close())
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return root.MkdirAll("tmp", 0o700)
}

// checkAboveHome refuses to start a server that can read a project above its home, since Node.js and npm look for code
// in every folder above their own.
func (c Command) checkAboveHome() error {
	home := confine.RealPath(c.Home)
	for dir := filepath.Dir(home); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		for _, name := range []string{"node_modules", "package.json"} {
			path := filepath.Join(dir, name)
			given := slices.ContainsFunc(slices.Concat(c.Read, c.Write), func(folder string) bool {
				return confine.Within(path, confine.RealPath(folder))
			})
			if _, err := os.Lstat(path); err == nil && given {
				return fmt.Errorf("the server could load code from %s, which lies above its home and which it is given; "+
					"move data_dir out of %s", path, dir)
			}
		}
	}
	return nil
}

// plan works out the job's confinement, and refuses the gaps in it that the config does not accept.
func (j *job) plan() (*confine.Plan, error) {
	plan, err := confine.Prepare(confine.Policy{Read: j.Read, Write: j.Write, Hide: j.Hide, Protect: j.Protect, Expose: j.Expose})
	if err != nil {
		return nil, err
	}
	var names, texts []string
	for _, gap := range plan.Gaps {
		if !slices.Contains(j.AcceptGaps, gap.Name) {
			names, texts = append(names, gap.Name), append(texts, gap.Text)
		}
	}
	if names != nil {
		return nil, fmt.Errorf("%s; to start it anyway, add %s to mcp.accept_gaps", strings.Join(texts, "; "), strings.Join(names, " and "))
	}
	return plan, nil
}
