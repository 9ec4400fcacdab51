package oidctest

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

var xsrfField = regexp.MustCompile(`name="xsrf" value="([^"]+)"`)

// EnterCode logs person in with a device's user code, as a new browser would.
func (p *Provider) EnterCode(t testing.TB, code, person string) {
	t.Helper()
	jar, err := cookiejar.New(nil)
	expect.OK(t, err)
	browser := &http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if strings.HasPrefix(next.URL.Path, "/interaction/") {
			next.URL.RawQuery = url.Values{"login": {person}}.Encode()
		}
		return nil
	}}
	read := func(resp *http.Response, err error) string {
		expect.OK(t, err)
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		expect.OK(t, err)
		return string(page)
	}
	page := read(browser.Get(p.URL + "/device"))
	if xsrf := xsrfField.FindStringSubmatch(page); xsrf != nil {
		page = read(browser.PostForm(p.URL+"/device", url.Values{"xsrf": {xsrf[1]}, "user_code": {code}, "confirm": {"yes"}}))
	}
	if !strings.Contains(page, "Signed in") {
		t.Fatalf("the provider did not take the code:\n%s", page)
	}
}
