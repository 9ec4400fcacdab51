package workspace

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// setUpCargo lets cargo read the user's settings. It looks for them in every folder above the project, and fails if it
// cannot read one. If the user's are not found that way, the agent's CARGO_HOME gets a copy without secrets.
func (s *setup) setUpCargo() error {
	var above []string
	for _, dir := range foldersAbove(s.root) {
		path := cargoConfig(filepath.Join(dir, ".cargo"))
		if path == "" {
			continue
		}
		above = append(above, confine.RealPath(path))
		granted := s.grantIfPublic(path)
		if !granted && !withinAny(confine.RealPath(path), s.userGrants) && exists(filepath.Join(s.root, "Cargo.toml")) {
			s.notice(fmt.Sprintf("cargo will fail, since %s may hold a secret; "+
				"move that to credentials.toml, or add --read %[1]s", path))
		}
	}
	if s.Env["CARGO_HOME"] != filepath.Join(s.cache, "cargo") {
		return nil
	}
	path, settings := cargoConfig(userPath("$CARGO_HOME")), map[string]any{}
	if toml.Unmarshal([]byte(s.readSettings(path)), &settings) != nil {
		clear(settings) // The user's own cargo tells them what is wrong.
	}
	build, _ := settings["build"].(map[string]any)
	if build["target-dir"] != nil {
		s.setVar("CARGO_TARGET_DIR", filepath.Join(s.cache, "cargo", "target"))
	}
	if build["rustc-wrapper"] != nil {
		s.setVar("RUSTC_WRAPPER", "") // sccache would compile in its server, outside confinement, into the user's cache.
	}
	if path == "" || slices.Contains(above, confine.RealPath(path)) {
		clear(settings)
	}
	removeSecrets(settings)
	text, err := toml.Marshal(settings)
	if err != nil {
		return err
	}
	// The agent can write here, so its links must not lead this write elsewhere. If it has spoilt the folder, only
	// its own cargo suffers.
	cache, err := os.OpenRoot(s.cache)
	if err != nil {
		return err
	}
	defer cache.Close()
	draft := "cargo/config-" + rand.Text()
	err = cmp.Or(cache.MkdirAll("cargo", 0o700), cache.WriteFile(draft, text, 0o600), cache.Rename(draft, "cargo/config.toml"))
	if err != nil {
		s.notice(fmt.Sprintf("cargo lacks your settings: %v; remove %s", err, filepath.Join(s.cache, "cargo")))
	}
	return nil
}

// cargoConfig returns the file of settings in dir, or "".
func cargoConfig(dir string) string {
	for _, name := range []string{"config", "config.toml"} {
		if path := filepath.Join(dir, name); dir != "" && exists(path) {
			return path
		}
	}
	return ""
}

// removeSecrets takes out of a TOML table what may be a secret, and the variables that it would set.
func removeSecrets(table map[string]any) {
	for key, value := range table {
		keep := !secretName.MatchString(key) && key != "env" && key != "proxy"
		switch value := value.(type) {
		case map[string]any:
			removeSecrets(value)
		case string:
			public, ok := withoutLogins(value)
			table[key], keep = public, keep && ok
		default:
			keep = keep && !holdsSecret(fmt.Sprint(value))
		}
		if !keep {
			delete(table, key)
		}
	}
}
