package workspace

import (
	"cmp"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

// npmKeys and pipKeys match the settings that carry over, from files and from variables.
var (
	npmKeys = regexp.MustCompile(`^((@[\w.-]+:)?registry|strict-ssl|cafile|save(-[a-z]+)?|audit(-level)?|fund|update-notifier` +
		`|loglevel|progress|ignore-scripts|legacy-peer-deps|engine-strict|package-lock|(prefer-)?offline|before` +
		`|min(imum)?-release-age|fetch-[a-z-]+|init[.-][a-z.-]+)$`)
	pipKeys = regexp.MustCompile(`^((extra-)?index-url|no-index|find-links|trusted-host|cert|(default-)?timeout|retries` +
		`|require-(virtualenv|hashes)|(only|prefer|no)-binary|disable-pip-version-check)$`)
)

// setUpNPM gives npm, pnpm and Yarn a copy of the user's .npmrc without its logins.
func (s *setup) setUpNPM() error {
	path := cmp.Or(userPath("$npm_config_userconfig"), userPath("$NPM_CONFIG_USERCONFIG"))
	if path != "" && s.grantedByUser(path) {
		s.setVar("NPM_CONFIG_USERCONFIG", path)
		return nil
	}
	return s.setFile("NPM_CONFIG_USERCONFIG", "npmrc", s.publicINI(parseINI(s.readSettings(path), false)[""], npmKeys))
}

// setUpPip gives pip a copy of the user's settings without their logins.
func (s *setup) setUpPip() error {
	var all string
	for _, path := range []string{"~/.pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$PIP_CONFIG_FILE"} {
		if path = userPath(path); exists(path) && s.grantedByUser(path) && os.Getenv("PIP_CONFIG_FILE") == "" {
			return nil
		}
		all += s.readSettings(path) + "\n"
	}
	var text string
	sections := parseINI(all, true)
	for _, name := range []string{"global", "install", "download", "wheel"} {
		if settings := s.publicINI(sections[name], pipKeys); settings != "" {
			text += "[" + name + "]\n" + settings
		}
	}
	if text == "" {
		return nil
	}
	return s.setFile("PIP_CONFIG_FILE", "pip.conf", text)
}

// publicINI returns the lines for those settings that carry over, and makes the certificates that they name readable.
func (s *setup) publicINI(settings map[string]string, keys *regexp.Regexp) (text string) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value, ok := withoutLogins(settings[key])
		if !ok || !keys.MatchString(key) || (key == "cafile" || key == "cert") && !s.grantCertificates(strings.Trim(value, `"'`)) {
			continue
		}
		text += key + " = " + value + "\n"
	}
	return text
}

// grantCertificates makes a file readable if it holds certificates and no key.
func (s *setup) grantCertificates(path string) bool {
	text := s.readSettings(path)
	return strings.Contains(text, "BEGIN CERTIFICATE") && !strings.Contains(text, "PRIVATE KEY") && s.grantRead(userPath(path))
}

// parseINI returns each section's settings, of which the last counts. In Python's dialect a colon can end a key, and an
// indented line continues a value. In npm's a comment can follow a value.
func parseINI(text string, python bool) map[string]map[string]string {
	sections := map[string]map[string]string{"": {}}
	section, key, depth := sections[""], "", 0
	for raw := range strings.Lines(strings.ReplaceAll(text, "\r", "\n")) {
		line, indent := strings.TrimSpace(raw), len(raw)-len(strings.TrimLeft(raw, " \t"))
		end := strings.Index(line, "=")
		if python {
			end = strings.IndexAny(line, "=:")
		}
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case python && key != "" && indent > depth:
			section[key] = strings.TrimSpace(section[key] + " " + line)
		case line[0] == '[':
			name, _, _ := strings.Cut(line[1:], "]")
			if sections[name] == nil {
				sections[name] = map[string]string{}
			}
			section, key = sections[name], ""
		case end > 0:
			value := line[end+1:]
			key, depth = strings.TrimSpace(line[:end]), indent
			if python {
				key = strings.ReplaceAll(strings.ToLower(key), "_", "-")
			} else if comment := strings.IndexAny(value, ";#"); comment >= 0 && !strings.ContainsAny(value[:comment], `"'`) {
				value = value[:comment]
			}
			section[key] = strings.TrimSpace(value)
		}
	}
	return sections
}
