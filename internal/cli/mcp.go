package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

func newMCP() *cobra.Command {
	var opts harness.MCPOptions
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer actions as tools to the MCP client that starts this command",
		Long: `Serve MCP on standard input and output. Each tool call is one lease, and the client never sees a credential.

It asks through the broker of issuer run, or with ISSUER_URL, ISSUER_TURN_TOKEN_FILE and ISSUER_KEY_FILE. Otherwise it
opens a session of its own, with the config that --config names, your own, or else your issuer login, and completes that
when the client goes. It never uses an issuer.yaml that merely lies in the working folder.`,
		Example: `  issuer mcp
  issuer mcp --config ~/work/issuer.yaml --scope orders.read`,
		Args: cobra.NoArgs,
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return harnessExit(pointToHelp(cmd, err)) })
	flags := cmd.Flags()
	flags.StringP("config", "c", "", "the config `file`, by its full path; your own by default (ISSUER_CONFIG)")
	flags.BoolVar(&opts.Session.AllowPlainHTTP, "allow-plain-http", false, "allow an issuer's http URL off loopback")
	addLoginFlag(cmd)
	finishFlags := addSessionFlags(cmd, &opts.Session)
	flags.Lookup("scope").Usage = "offer this `action`; " +
		"by default, all that the policy allows and the tool map does not ask about"
	flags.Lookup("agent").Usage = "the `name` of your own or the local agent; mcp by default"
	flags.Lookup("ask").Hidden = true // It is refused, with what to do instead.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		finishFlags()
		flags.Visit(func(flag *pflag.Flag) {
			if flag.Name != "allow-plain-http" {
				opts.SessionFlags = append(opts.SessionFlags, flag.Name)
			}
		})
		ensureHome()
		named := cmp.Or(cmd.Flag("config").Value.String(), os.Getenv("ISSUER_CONFIG"))
		for flag, path := range map[string]*string{
			"config": &named, "tools": &opts.Session.ToolsFile,
			"principal-token-file": &opts.Session.Principal.TokenFile, "agent-token-file": &opts.Session.Agent.TokenFile,
		} {
			if err := requireFullPath(flag, path); err != nil {
				return harnessExit(err)
			}
		}
		if named != "" && named != userConfig() {
			opts.ConfigFlag = " --config " + shell.Quote(named)
		}
		opts.FindLogin = func() (*login.Login, error) {
			return principalsLogin(cmd, named != "" || exists(userConfig()), opts.Session.URL)
		}
		if err := flags.Set("config", cmp.Or(named, userConfig())); err != nil {
			return err
		}
		opts.Session.Reload = func() (*config.Config, error) {
			if named != "" || exists(userConfig()) {
				return loadConfig(cmd)
			}
			if opts.Session.URL != "" {
				return nil, nil
			}
			return nil, noOwnConfig()
		}
		opts.Version = cmd.Root().Version
		return harnessExit(harness.ServeMCP(cmd.Context(), opts))
	}
	return cmd
}

// ensureHome sets HOME, which some clients leave out, from the user's account.
func ensureHome() {
	if os.Getenv("HOME") != "" {
		return
	}
	if account, err := user.Current(); err == nil {
		_ = os.Setenv("HOME", account.HomeDir) // It fails only for a text that no account has.
	}
}

// requireFullPath expands ~, since no shell has. It refuses a relative path: a client starts its servers in any folder,
// such as a project in which an agent has written a file of that name.
func requireFullPath(flag string, path *string) error {
	*path = profile.Expand(*path, os.Getenv("HOME"))
	if *path == "" || filepath.IsAbs(*path) {
		return nil
	}
	full, _ := filepath.Abs(*path) // It is only an example.
	return fmt.Errorf("an MCP client may start this in any folder, so give --%s a full path, such as %s", flag, full)
}

func noOwnConfig() error {
	missing := "there is no config at " + cmp.Or(userConfig(), "~/.config/jit-issuer")
	if here, err := filepath.Abs(scaffold.ConfigName); err == nil && exists(here) {
		return fmt.Errorf("%s, and an agent may have written the one in the working folder; "+
			"if you trust that, add: --config %s", missing, here)
	}
	return fmt.Errorf("%s; name one with --config in the client's entry for this server, or make one with: "+
		"issuer init --user; for a team's issuer: issuer login URL", missing)
}
