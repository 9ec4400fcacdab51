package setting

import (
	"net/netip"
	"net/url"
	"strings"
)

// IsLoopback reports whether host, without a port, names this machine.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// IsPlainOffLoopback reports whether value is an otherwise valid http:// URL of a host other than this machine. It
// is for callers that word their own error, because CheckURL's advice to set allow_plain_http does not apply to
// them.
func IsPlainOffLoopback(value string) bool {
	u, err := url.Parse(value)
	return err == nil && u.Scheme == "http" && u.User == nil && u.Hostname() != "" && !IsLoopback(u.Hostname())
}

// CheckURL requires an https URL. It accepts an http one too if the host is loopback, or if allowPlainHTTP is true.
func CheckURL(key, value string, allowPlainHTTP bool) error {
	u, err := url.Parse(value)
	switch {
	case value == "":
		return Errorf(key, "is missing; write a URL such as https://example.com")
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return Errorf(key, "is not a URL; write it as https://example.com")
	case u.User != nil:
		return Errorf(key, "must not hold a user name or password")
	case !allowPlainHTTP && IsPlainOffLoopback(value):
		return Errorf(key, "%s is plain HTTP off loopback; use https, or set allow_plain_http: true beside it", value)
	}
	return nil
}

// CheckLoopbackRedirect requires an OAuth redirect URI that a command on a laptop can listen at.
func CheckLoopbackRedirect(key, value string) error {
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" || !IsLoopback(u.Hostname()) || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return Errorf(key, "%.80q is not an http address on loopback; write one such as http://127.0.0.1:8250/callback", value)
	}
	return nil
}
