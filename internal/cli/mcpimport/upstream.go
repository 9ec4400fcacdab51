package mcpimport

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// knownKeys lists the keys of an entry that are read, or that mean nothing behind the issuer.
var knownKeys = []string{
	"type", "transport", "url", "serverUrl", "headers", "command", "args", "env", "envFile", "cwd", "disabled", "enabled",
	"http_headers", "env_http_headers", "bearer_token_env_var", "bearer_token", "env_vars",
	"enabled_tools", "disabled_tools", "disabledTools",
	"description", "name", "version", "gallery", "dev", "timeout", "autoApprove", "alwaysAllow", "alwaysLoad", "required",
	"startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec",
}

// upstream is a server as the issuer will reach it, with its secrets apart from the rest.
type upstream struct {
	// Over HTTP. mainSecret goes in the header secretHeader, after scheme, or in the parameter secretQuery.
	origin, path                                  string
	mainSecret, secretHeader, scheme, secretQuery string
	// On stdio.
	command, read, write []string
	// absent holds the paths that the command names, and that cannot be given to it since they do not exist.
	absent []string
	// plain and secrets are the further headers, or the variables.
	plain, secrets map[string]string

	// These are the client's choice of tools. A nil enabledTools means all.
	enabledTools, disabledTools []string
	// variables and files are where the user's copies of the secrets were found.
	variables, files []string
	// inURL holds the secrets as the URL had them.
	inURL []string
}

// isEnabled reports whether the client had a tool turned on.
func (u *upstream) isEnabled(tool string) bool {
	return !slices.Contains(u.disabledTools, tool) && (u.enabledTools == nil || slices.Contains(u.enabledTools, tool))
}

// allSecrets returns the values that have moved.
func (u *upstream) allSecrets() []string {
	return slices.DeleteFunc(append(slices.Collect(maps.Values(u.secrets)), u.mainSecret), func(text string) bool {
		return text == ""
	})
}

// secretTexts returns the texts by which the secrets can be found.
func (u *upstream) secretTexts() []string { return append(u.allSecrets(), u.inURL...) }

// upstreamOf reads an entry. Its error says why the entry must stay where it is, and holds no secret.
func upstreamOf(entry Entry, opts *Options) (*upstream, error) {
	for _, key := range slices.Sorted(maps.Keys(entry.Keys)) {
		if !slices.Contains(knownKeys, key) {
			return nil, fmt.Errorf("the issuer has nothing like its key %.80q", key)
		}
	}
	x := &expander{entry: entry, opts: opts, variables: map[string]string{}}
	u := &upstream{plain: map[string]string{}, secrets: map[string]string{}}
	var err error
	switch kind := x.text("type", "transport"); {
	case entry.Keys["disabled"] == true || entry.Keys["enabled"] == false:
		return nil, errors.New("it is turned off")
	case kind == "sse" || kind == "ws" || kind == "sdk":
		return nil, fmt.Errorf("it is of type %s; "+
			"give it the address of the server's streamable HTTP endpoint, often /mcp", kind)
	case entry.Keys["command"] != nil:
		err = u.fromCommand(x)
	default:
		err = u.fromURL(x, x.text("url", "serverUrl"), x.headers())
	}
	u.disabledTools = append(x.list("disabled_tools"), x.list("disabledTools")...)
	if entry.Keys["enabled_tools"] != nil {
		u.enabledTools = append([]string{}, x.list("enabled_tools")...)
	}
	if err := cmp.Or(x.err, err); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(u.allSecrets(), func(text string) bool { return len(strings.TrimSpace(text)) < shortestSecret }) {
		return nil, fmt.Errorf("one of its secrets is shorter than %d characters, and so cannot be redacted; "+
			"give it a longer one", shortestSecret)
	}
	if name := x.lostSecret(u); name != "" {
		return nil, fmt.Errorf("the secret in its %.80q is not sent to the server, and would be lost; "+
			"remove it, or keep it elsewhere", name)
	}
	for _, name := range slices.Sorted(maps.Keys(x.variables)) {
		value := x.variables[name]
		if x.isSecret(name, value) || slices.Contains(u.allSecrets(), value) {
			u.variables = append(u.variables, name)
		}
	}
	return u, nil
}

func (x *expander) headers() map[string]string {
	headers := x.table("headers")
	maps.Copy(headers, x.table("http_headers"))
	for name, variable := range x.table("env_http_headers") {
		headers[name] = x.variable(variable)
	}
	if variable := x.text("bearer_token_env_var"); variable != "" {
		headers["Authorization"] = "Bearer " + x.variable(variable)
	} else if token := x.text("bearer_token"); token != "" {
		headers["Authorization"] = "Bearer " + token
	}
	return headers
}

func (u *upstream) fromURL(x *expander, text string, headers map[string]string) error {
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Host == "":
		return errors.New("it has neither a command nor a URL")
	case (looksRandom(address.Path) || x.refersToSecret(address.Path)) && !slices.Contains(x.opts.Public, x.entry.Name):
		return fmt.Errorf("its URL's path may hold a secret, which the issuer can send only in a header or the query; "+
			"if it holds none, add: --public %s", x.entry.Name)
	case address.User != nil:
		password, _ := address.User.Password()
		headers["Authorization"] = "Basic " + base64.StdEncoding.EncodeToString([]byte(address.User.Username()+":"+password))
		u.inURL = append(u.inURL, address.User.String()+"@")
	}
	u.origin, u.path = address.Scheme+"://"+address.Host, address.EscapedPath()
	var query []string
	for pair := range strings.SplitSeq(address.RawQuery, "&") {
		name, written, _ := strings.Cut(pair, "=")
		switch value, _ := url.QueryUnescape(written); { // A broken escape is passed on as it is.
		case pair == "":
		case !x.isSecret(name, value):
			query = append(query, pair)
		case u.mainSecret != "":
			return errors.New("its URL has several secrets, and the issuer can send one")
		default:
			u.secretQuery, u.mainSecret, u.inURL = name, value, append(u.inURL, pair)
		}
	}
	if query != nil {
		u.path = cmp.Or(u.path, "/") + "?" + strings.Join(query, "&")
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		switch value := strings.TrimSpace(headers[name]); {
		case strings.EqualFold(name, "Accept") || strings.EqualFold(name, "Content-Type"): // The protocol sets these.
		case strings.EqualFold(name, "Authorization") && u.mainSecret != "":
			return errors.New("it has a secret in both its URL and Authorization; remove one")
		case strings.EqualFold(name, "Authorization"):
			u.secretHeader, u.mainSecret = "Authorization", value
			if scheme, token, ok := strings.Cut(value, " "); ok {
				u.scheme, u.mainSecret = scheme, strings.TrimSpace(token)
			}
		case x.isSecret(name, value):
			u.secrets[name] = value
		default:
			u.plain[name] = value
		}
	}
	return nil
}
