package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/tokens"
)

// addConfigFlag gives a command, and those under it, --config. The default is chosen once, so that a reload never takes
// a file that has appeared since.
func addConfigFlag(cmd *cobra.Command) {
	path := scaffold.ConfigName
	if own := userConfig(); !exists(path) && exists(own) {
		path = own
	}
	cmd.PersistentFlags().StringP("config", "c", path, "the config file (ISSUER_CONFIG)")
	_ = cmd.MarkPersistentFlagFilename("config", "yaml", "yml") // The flag exists.
}

// userConfig returns where the user's own config file belongs, or "" if there is no home. Unlike os.UserConfigDir, it
// is under ~/.config on macOS too. Many keep a config in ~/.config/issuer and name it when they want it, so that folder
// must never count by itself.
func userConfig() string {
	dir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(os.Getenv("HOME"), ".config")
	}
	if !filepath.IsAbs(dir) {
		return ""
	}
	return filepath.Join(dir, "jit-issuer", scaffold.ConfigName)
}

func exists(path string) bool {
	_, err := os.Stat(path) //nolint:gosec // The user names the file.
	return err == nil
}

// conflictsWithUserConfig reports whether the user has a config of their own, or a login in its place, in a folder
// other than dir. It compares folders and not files: a link to the user's config would take its policy and tool map
// from dir.
func conflictsWithUserConfig(dir string) bool {
	here, _ := os.Stat(dir) // SameFile is false for nil.
	there, _ := os.Stat(filepath.Dir(userConfig()))
	logins := login.UsersStore()
	return (exists(userConfig()) || logins.Has(tokens.Principal) || logins.Has(tokens.Admin)) && !os.SameFile(here, there)
}

// twoConfigsError refuses to choose the working folder's config over the user's own, or over their login. An agent can
// write that folder, and a config can have us read any file and send it anywhere.
func twoConfigsError(ways string) error {
	if !exists(userConfig()) {
		return fmt.Errorf("you are signed in, and an agent may have written ./%s; remove it, or name a config with %s; "+
			"run, exec and admin use your login with --login", scaffold.ConfigName, ways)
	}
	return fmt.Errorf("there are two configs, ./%s and your own %s, and an agent may have written the first; "+
		"remove it, or name one with %s",
		scaffold.ConfigName, userConfig(), ways)
}

// hasConfig reports whether a config file was named, or is where the command looks for one.
func hasConfig(cmd *cobra.Command) bool {
	flag := cmd.Flag("config")
	_, err := os.Stat(flag.Value.String())
	return !errors.Is(err, fs.ErrNotExist) || flag.Changed || os.Getenv("ISSUER_CONFIG") != ""
}

// importConfigPath returns the config that other commands would load, or else where the user's own belongs.
func importConfigPath(cmd *cobra.Command) (string, error) {
	flag := cmd.Flag("config")
	path := cmp.Or(os.Getenv("ISSUER_CONFIG"), flag.Value.String())
	switch {
	case flag.Changed:
		path = flag.Value.String()
	case os.Getenv("ISSUER_CONFIG") != "":
	case !exists(path):
		path = userConfig()
	case path == scaffold.ConfigName && conflictsWithUserConfig("."):
		return "", twoConfigsError("--config or ISSUER_CONFIG")
	}
	if path == "" {
		return "", errors.New("there is no home folder for a config; set HOME, or name one with --config")
	}
	return filepath.Abs(path)
}
