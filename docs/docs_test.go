package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	fenced  = regexp.MustCompile("(?s)```.*?```")
	link    = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	dropped = regexp.MustCompile(`[^\w -]`)
)

func prose(path string) (string, error) {
	text, err := os.ReadFile(filepath.Clean(path))
	return fenced.ReplaceAllString(string(text), ""), err
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("*.md")
	for _, page := range append(pages, "../README.md", "../SECURITY.md", "../CONTRIBUTING.md") {
		text, err := prose(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil || m[2] != "" && !hasHeading(target, m[2]) {
				t.Errorf("%s: nothing is at %s", page, m[0][1:])
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	text, _ := prose(page)
	for _, m := range heading.FindAllStringSubmatch(text, -1) {
		if strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme, _ := prose("../README.md")
	pages, _ := filepath.Glob("*.md")
	for _, page := range pages {
		if !strings.Contains(readme, "(docs/"+page) {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}
