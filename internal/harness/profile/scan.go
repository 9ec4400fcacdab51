package profile

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// scripts are the files that an interpreter runs. Any other file that a command names may be a secret.
var scripts = []string{".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".sh", ".jar"}

// scan adds the needs that a file of settings names. The agent reports a file that does not parse, so this does not.
func (f *Settings) scan(name string, text []byte, home string, guard Guard) {
	eachText("", decode(name, text), func(key, value string) {
		switch {
		case slices.Contains(f.state.VariableKeys, key):
			f.Variables = append(f.Variables, value)
		case slices.Contains(f.state.ModelKeys, key):
			f.ModelURLs = append(f.ModelURLs, value)
		case slices.Contains(f.state.ProgramKeys, key):
			// The value is one path, which may have spaces in it, or a line of shell.
			words := slices.Concat([]string{value}, strings.Split(value, `"`), strings.Split(value, "'"), strings.Fields(strings.ReplaceAll(value, `"`, "")))
			for _, word := range words {
				if path := guard.Resolve(Expand(word, home)); isProgram(path) {
					f.Read = append(f.Read, InstallOf(path, guard))
				}
			}
		}
	})
}

// decode returns the value of a JSON or TOML file, or nil.
func decode(name string, text []byte) (settings any) {
	if unmarshal := map[string]func([]byte, any) error{".json": json.Unmarshal, ".toml": toml.Unmarshal}[filepath.Ext(name)]; unmarshal != nil {
		_ = unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &settings)
	}
	return settings
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && (info.Mode()&0o100 != 0 || slices.Contains(scripts, filepath.Ext(path)))
}

// eachText calls f for each string in a decoded document, with the key that it or its list is under.
func eachText(key string, value any, f func(key, value string)) {
	switch value := value.(type) {
	case string:
		f(key, value)
	case []any:
		for _, item := range value {
			eachText(key, item, f)
		}
	case map[string]any:
		for key, item := range value {
			eachText(key, item, f)
		}
	}
}
