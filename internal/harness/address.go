package harness

import (
	"net/url"
	"strings"
)

// origin returns the one spelling of a scheme and a host, such as https://github.com.
func origin(scheme, host string) string {
	if scheme == "https" {
		host = strings.TrimSuffix(host, ":443")
	}
	return strings.ToLower(scheme + "://" + host)
}

// originOf returns "" if address does not parse.
func originOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return origin(u.Scheme, u.Host)
}

// hostInURL returns the host of a URL without its port, or "" if address is no URL with a host.
func hostInURL(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// hostOfRemote returns the host of a URL, of git@HOST:OWNER/NAME or of HOST/OWNER/NAME, or else "".
func hostOfRemote(address string) string {
	if u, err := url.Parse(address); err == nil && u.Host != "" {
		return u.Host
	}
	if rest, ok := strings.CutPrefix(address, "git@"); ok {
		host, _, _ := strings.Cut(rest, ":")
		return host
	}
	if parts := strings.Split(address, "/"); len(parts) > 2 {
		return parts[0]
	}
	return ""
}

// repoOf returns the owner/name at the end of a remote's address, or "".
func repoOf(address string) string {
	parts := strings.FieldsFunc(strings.TrimSpace(address), func(r rune) bool { return r == '/' || r == ':' })
	if len(parts) < 2 {
		return ""
	}
	return parts[len(parts)-2] + "/" + strings.TrimSuffix(parts[len(parts)-1], ".git")
}

// repoAt returns the repository that an address names at a forge, or "" if it is elsewhere.
func repoAt(forge, address string) string {
	at, err := url.Parse(forge)
	u, addressErr := url.Parse(address)
	if err != nil || addressErr != nil || originOf(address) != originOf(forge) {
		return ""
	}
	repo, below := strings.CutPrefix(u.Path, at.Path+"/")
	if !below {
		return ""
	}
	return strings.TrimSuffix(strings.Trim(repo, "/"), ".git")
}
