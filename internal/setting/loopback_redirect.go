package setting

import "net/url"

// CheckLoopbackRedirect requires an OAuth redirect URI that a command on a laptop can listen at.
func CheckLoopbackRedirect(key, value string) error {
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" || !IsLoopback(u.Hostname()) || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return Errorf(key, "%.80q is not an http address on loopback; write one such as http://127.0.0.1:8250/callback", value)
	}
	return nil
}
