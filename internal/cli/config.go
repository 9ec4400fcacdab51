package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/viper"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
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

// rivalsUserConfig reports whether the user has a config of their own, or a login in its place, in a folder other than
// dir. It compares folders and not files: a link to the user's config would take its policy and tool map from dir.
func rivalsUserConfig(dir string) bool {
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
	return fmt.Errorf("there are two configs, ./%s and your own %s, and an agent may have written the first; remove it, or name one with %s",
		scaffold.ConfigName, userConfig(), ways)
}

// settings lists the keys that a flag or a variable may override.
func settings() []yamlfile.Key { return yamlfile.Keys(&config.Config{}) }

// addSettingFlags gives a command a flag for each top-level setting. The store has
// none, since its URL may hold a password, and a command line is public.
func addSettingFlags(cmd *cobra.Command) {
	for _, s := range settings() {
		switch {
		case s.Name == "store":
		case s.Bool:
			cmd.Flags().Bool(flagName(s.Name), false, s.Doc)
		default:
			cmd.Flags().String(flagName(s.Name), "", s.Doc)
		}
	}
}

// notASetting is the annotation of a flag that has the same name as a setting, but must not override it.
const notASetting = "not-a-setting"

// addURLFlag gives a command --url for an issuer to call, which is not the config's own url.
func addURLFlag(cmd *cobra.Command, url *string, usage string) {
	cmd.Flags().StringVar(url, "url", "", usage)
	cmd.Flag("url").Annotations = map[string][]string{notASetting: {"true"}}
}

func flagName(key string) string { return strings.NewReplacer("_", "-", ".", "-").Replace(key) }

// loadConfig reads the config file. The ISSUER_* variables override its settings, and the command's flags override
// both. Viper only chooses between a flag and a variable: if it read the file, it would change the case of the keys.
func loadConfig(cmd *cobra.Command) (*config.Config, error) {
	v := viper.New()
	v.SetEnvPrefix("ISSUER")
	v.SetEnvKeyReplacer(strings.NewReplacer(".", "_"))
	v.AutomaticEnv()
	if err := v.BindPFlag("config", cmd.Flag("config")); err != nil {
		return nil, err
	}
	overrides := map[string]string{}
	for _, s := range settings() {
		if flag := cmd.Flag(flagName(s.Name)); flag != nil && flag.Changed && flag.Annotations[notASetting] == nil {
			v.Set(s.Name, flag.Value.String())
		}
		overrides[s.Name] = v.GetString(s.Name)
	}
	path := v.GetString("config")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no config file %s; name one with --config, or make one with: issuer init", path)
	}
	if !v.IsSet("config") && path == scaffold.ConfigName && rivalsUserConfig(".") {
		return nil, twoConfigsError("--config or ISSUER_CONFIG")
	}
	return config.Load(path, config.Options{Drivers: driversOf(cmd), Overrides: overrides})
}

// runFunc is the type of a cobra command's RunE.
type runFunc = func(cmd *cobra.Command, args []string) error

// withConfig returns a RunE that loads the config and then calls run.
func withConfig(run func(cmd *cobra.Command, args []string, cfg *config.Config) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		return run(cmd, args, cfg)
	}
}

// withStore returns a RunE that loads the config, opens its store for reading, calls run, and closes the store.
func withStore(run func(cmd *cobra.Command, args []string, cfg *config.Config, st *server.Store) error) runFunc {
	return withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
		st, err := server.ReadStore(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		return errors.Join(run(cmd, args, cfg, st), st.Close())
	})
}

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print a JSON Schema of the config file, for editors",
		Example: "  issuer schema > issuer.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(config.Schema(driversOf(cmd)))
			return err
		},
	}
}
