package cli

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/ready"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// initOptions is the flags of init.
type initOptions struct {
	listen, config   string
	user, write, ask bool
	backends         []*initBackend
}

func newInit(all drivers) *cobra.Command {
	var opts initOptions
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a working config, policy and local identities, or add a job to them",
		Long: `Write a config, a policy and local identities into DIR, or the current folder.
They need no identity provider. With --user they go to ~/.config/jit-issuer, where
every command finds them.

With --repo, --bucket, --database, --gmail or --issues, they hold the actions, the
policy and the tool map for that job. Otherwise they hold a sample that needs no
other server.

If the folder has a config, the job is added to it, and its text is kept.`,
		Example: `  issuer init --user --database postgres://localhost/shop --table orders
  issuer init --user --repo acme/api --write --bucket reports
  issuer init --user --repo acme/api --push 'agent/*'
  issuer init --user --gmail client_secret.json --issues acme/api --ask
  issuer init my-issuer --listen 127.0.0.1:9400`,
		Args: cobra.MaximumNArgs(1),
		RunE: opts.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.user, "user", false, "write to your own config folder, in place of DIR")
	flags.StringVarP(&opts.config, "config", "c", "", "add the job to this config `file`, in place of DIR's")
	flags.StringVar(&opts.listen, "listen", "127.0.0.1:8400", "the loopback address to serve on")
	flags.BoolVar(&opts.write, "write", false, "let the tools write as well as read")
	flags.BoolVar(&opts.ask, "ask", false, "like --write, but each write needs your yes")
	cmd.MarkFlagsMutuallyExclusive("user", "config")
	addJSONFlag(cmd)
	for _, kind := range slices.Sorted(maps.Keys(all)) {
		if initializer, ok := all[kind]().(backends.Initializer); ok {
			opts.backends = append(opts.backends, addInitBackend(cmd, kind, initializer))
		}
	}
	if all[ready.BackendType] != nil {
		for _, job := range ready.Jobs() {
			opts.backends = append(opts.backends, addInitBackend(cmd, ready.BackendType, job))
		}
	}
	return cmd
}

func (o *initOptions) run(cmd *cobra.Command, args []string) error {
	isJob := slices.ContainsFunc(o.backends, (*initBackend).wanted)
	path, err := o.configPath(args, isJob)
	if err != nil {
		return err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	req := backends.InitRequest{
		Write: o.write || o.ask, Ask: o.ask, Command: "issuer init --config " + shell.Quote(absolute),
	}
	if absolute == userConfig() {
		req.Command = "issuer init --user"
	}
	write := o.create
	if isJob && exists(path) {
		write = o.add
	}
	parts, files, err := write(cmd, path, req)
	if err != nil {
		return err
	}
	dir, toDo := filepath.Dir(path), []string{}
	for _, part := range parts {
		toDo = append(toDo, part.ToDo...)
	}
	if warning := secretsInGitWarning(dir, files); warning != "" {
		printWarning(cmd, warning+"; for an agent that works there, keep the config outside it, as issuer init --user does")
	}
	steps := sampleStepsText(path, o.listen)
	if isJob {
		steps = jobStepsText(absolute, toDo)
	}
	return printResult(cmd, map[string]any{"dir": dir, "files": files, "to_do": toDo}, filesText(dir, files)+steps)
}

// configPath returns the config file to write or add to.
func (o *initOptions) configPath(args []string, isJob bool) (string, error) {
	switch {
	case len(args) > 0 && (o.user || o.config != ""):
		return "", errors.New("give only one of DIR, --user and --config")
	case len(args) > 0:
		return filepath.Join(args[0], scaffold.ConfigName), nil
	case o.user && userConfig() == "":
		return "", errors.New("--user needs a home folder; set HOME or XDG_CONFIG_HOME to an absolute path")
	case o.user:
		return userConfig(), nil
	case o.config == "" && isJob && exists(scaffold.ConfigName) && conflictsWithUserConfig("."):
		return "", twoConfigsError("--user or --config")
	case o.config == "":
		return scaffold.ConfigName, nil
	case !isJob || !exists(o.config):
		return "", errors.New("--config adds a job, such as --repo, to a file that exists; " +
			"for a new config, name its folder or give --user")
	}
	return o.config, nil
}

func (o *initOptions) create(
	cmd *cobra.Command, path string, req backends.InitRequest,
) ([]backends.Scaffold, []scaffold.File, error) {
	req.URL = "http://" + o.listen
	parts, err := scaffoldsOf(o.backends, req, nil)
	if err != nil {
		return nil, nil, err
	}
	check := func(path string) error {
		_, err := config.Load(path, config.Options{Drivers: driversOf(cmd)})
		return err
	}
	files, err := scaffold.Write(filepath.Dir(path), scaffold.Options{Listen: o.listen, Parts: parts, Check: check})
	if err == nil && exists(userConfig()) && conflictsWithUserConfig(filepath.Dir(path)) {
		printWarning(cmd,
			fmt.Sprintf("this is a second config beside your own %s, so commands in its folder must name one; "+
				"to add a job to your own, give --user", userConfig()))
	}
	return parts, files, err
}

func (o *initOptions) add(
	cmd *cobra.Command, path string, req backends.InitRequest,
) (parts []backends.Scaffold, _ []scaffold.File, _ error) {
	added, err := scaffold.Add(path, driversOf(cmd), func(cfg *config.Config) (_ []backends.Scaffold, err error) {
		if cmd.Flag("listen").Changed && o.listen != cfg.Listen {
			return nil, fmt.Errorf("--listen is for a new config; leave it out, or change listen and url in %s", path)
		}
		req.URL = cfg.URL
		parts, err = scaffoldsOf(o.backends, req, cfg)
		return parts, err
	})
	for _, warning := range added.Warnings {
		printWarning(cmd, warning)
	}
	return parts, added.Files, err
}
