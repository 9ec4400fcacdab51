package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/viper"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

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
	if !v.IsSet("config") && path == scaffold.ConfigName && conflictsWithUserConfig(".") {
		return nil, twoConfigsError("--config or ISSUER_CONFIG")
	}
	return config.Load(path, config.Options{Drivers: driversOf(cmd), Overrides: overrides})
}

// configReloader returns a function that loads the config again, with the same flags and variables.
func configReloader(cmd *cobra.Command) func() (*config.Config, error) {
	return func() (*config.Config, error) { return loadConfig(cmd) }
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

// configIfAny loads the config. It returns nil if no config file was named and the working folder has none.
func configIfAny(cmd *cobra.Command) (*config.Config, error) {
	if !hasConfig(cmd) {
		return nil, nil
	}
	return loadConfig(cmd)
}

func actionsOf(cfg *config.Config, backend config.Backend) []backends.Action {
	return slices.DeleteFunc(slices.Clone(cfg.Actions), func(a backends.Action) bool { return a.Backend != backend.Name })
}
