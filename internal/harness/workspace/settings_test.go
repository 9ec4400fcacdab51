package workspace

import (
	"maps"
	"strings"
	"testing"
)

func TestWithoutLogins(t *testing.T) {
	const refused = "(refused)"
	for text, want := range map[string]string{ //nolint:gosec // They are made up.
		"https://al:pw@a.example.com/x,https://t@b.example.com|direct": "https://a.example.com/x,https://b.example.com|direct",
		"sparse+https://al:p@ss@a.example.com/":                        "sparse+https://a.example.com/",
		"https://a.example.com/@scope/":                                "https://a.example.com/@scope/",
		"ssh://git@a.example.com/x":                                    "ssh://git@a.example.com/x",
		"file:///tmp/TestSomething12345678/x":                          "file:///tmp/TestSomething12345678/x",
		`credential-provider = "cargo:token"`:                          `credential-provider = "cargo:token"`,
		"log --author=me -u":                                           "log --author=me -u",
		"https://al:p/w@a.example.com/":                                refused,
		"https://a.example.com/simple?sig=1":                           refused,
		"https://a.example.com/Zx81kQp0aB7cD2eF/acme/":                 refused,
		"-ldflags=-X=main.apiKey=1":                                    refused,
		"npmAuthToken: abc":                                            refused,
		"!curl -u al:pw a.example.com":                                 refused,
		`STRIPE_KEY = "abc"`:                                           refused,
	} {
		got, ok := withoutLogins(text)
		if !ok {
			got = refused
		}
		if got != want {
			t.Errorf("%s became %s, want %s", text, got, want)
		}
	}
}

const pipConf = "# mirror\r\n[global]\r\n  Index_URL: https://a.example.com/#x\r\n  extra-index-url =\r\n\thttps://b.example.com\r\n\r\n"

func TestParseINI(t *testing.T) {
	got := parseINI(strings.ReplaceAll(pipConf, "\t", "    "), true)["global"]
	if want := map[string]string{"index-url": "https://a.example.com/#x", "extra-index-url": "https://b.example.com"}; !maps.Equal(got, want) {
		t.Errorf("pip's settings are %q", got)
	}
	got = parseINI("; note\n@acme:registry=https://a.example.com ; old token\r  fund = false\n[other]\naudit=true", false)[""]
	if want := map[string]string{"@acme:registry": "https://a.example.com", "fund": "false"}; !maps.Equal(got, want) {
		t.Errorf("npm's settings are %q", got)
	}
}

func FuzzParseINI(f *testing.F) {
	f.Add(pipConf, true)
	f.Fuzz(func(t *testing.T, text string, python bool) {
		for _, section := range parseINI(text, python) {
			for key, value := range section {
				if strings.Contains(key+value, "\n") {
					t.Errorf("%q = %q would be two lines", key, value)
				}
			}
		}
	})
}

func FuzzParseGitSettings(f *testing.F) {
	f.Add("global\x00file:/a\x00url.a\"b.insteadof\nx\ny\x00global\x00file:/a\x00commit.gpgsign\x00")
	f.Fuzz(func(t *testing.T, out string) {
		for _, setting := range parseGitSettings(out) {
			if text := gitLines(setting.key, setting.value); strings.Count(text, "\n") != 2 {
				t.Errorf("one setting became %q", text)
			}
		}
	})
}

func TestTheUsersModulesComeAfterTheirProxies(t *testing.T) {
	for list, want := range map[string]string{"a,b,direct": "a,b|own,direct", "a": "a|own", "a|off": "a|own|off", "off": "own,off", "direct": "direct"} {
		if got := withFallback(list, "own"); got != want {
			t.Errorf("%s became %s", list, got)
		}
	}
}
