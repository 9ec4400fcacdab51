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

// scriptExtensions are the files that an interpreter runs. Any other file that a command names may be a secret.
var scriptExtensions = []string{".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".sh", ".jar"}

// scan collects the programs, variables and model URLs that a file of settings names. It ignores a file that does not
// parse, which the agent reports itself.
func (f *Settings) scan(name string, text []byte, home string, guard Guard) {
	eachString("", decode(name, text), func(key, value string) {
		switch {
		case slices.Contains(f.state.VariableKeys, key):
			f.Variables = append(f.Variables, value)
		case slices.Contains(f.state.ModelKeys, key):
			f.ModelURLs = append(f.ModelURLs, value)
		case slices.Contains(f.state.ProgramKeys, key):
			// The value is one path, which may have spaces in it, or a line of shell.
			words := slices.Concat([]string{value}, strings.Split(value, `"`), strings.Split(value, "'"),
				strings.Fields(strings.ReplaceAll(value, `"`, "")))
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
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	switch filepath.Ext(name) {
	case ".json":
		_ = json.Unmarshal(text, &settings)
	case ".toml":
		_ = toml.Unmarshal(text, &settings)
	}
	return settings
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && (info.Mode()&0o100 != 0 || slices.Contains(scriptExtensions, filepath.Ext(path)))
}

// eachString calls f for each string in a decoded document, with the key that it or its list is under.
func eachString(key string, value any, f func(key, value string)) {
	switch value := value.(type) {
	case string:
		f(key, value)
	case []any:
		for _, item := range value {
			eachString(key, item, f)
		}
	case map[string]any:
		for key, item := range value {
			eachString(key, item, f)
		}
	}
}
