package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/config"
)

// backend is the config's entry for a gateway.
type backend struct {
	Name         string `yaml:"name"`
	Type         string `yaml:"type"`
	Upstream     string `yaml:"upstream"`
	SecretFile   string `yaml:"secret_file"`
	SecretHeader string `yaml:"secret_header,omitempty"`
	SecretScheme string `yaml:"secret_scheme,omitempty"`
	SecretQuery  string `yaml:"secret_query,omitempty"`

	isNew, mintsAtGitHub bool
}

// gateway is the driver of a backend of that type.
type gateway interface {
	API() (upstream string, mintsAtGitHub bool)
}

// backendFor returns the config's backend that opts names, or a new one.
func (d *Description) backendFor(cfg *config.Config, opts Options) (backend, error) {
	b := backend{
		Name: opts.Backend, Type: "gateway", Upstream: strings.TrimRight(opts.Upstream, "/"),
		SecretFile: opts.Backend + "-token",
	}
	if b.Name == "" {
		return b, errors.New("name the gateway backend with --backend; it is added if the config lacks it")
	}
	i := slices.IndexFunc(cfg.Backends, func(other config.Backend) bool { return other.Name == b.Name })
	if i < 0 {
		b.isNew, b.Upstream = true, cmp.Or(b.Upstream, d.server())
		u, err := url.Parse(b.Upstream)
		if err != nil || u.Host == "" || u.Scheme == "" || strings.Contains(b.Upstream, "{") {
			return b, errors.New("the API's address is not known; give it with --upstream, such as https://git.example.com")
		}
		d.placeSecret(&b)
		return b, nil
	}
	driver, isGateway := cfg.Backends[i].Driver.(gateway)
	if !isGateway {
		return b, fmt.Errorf("the backend %s is not a gateway; give --backend another name", b.Name)
	}
	given := b.Upstream
	b.Upstream, b.mintsAtGitHub = driver.API()
	if given != "" && given != b.Upstream {
		return b, fmt.Errorf("the backend %s has the upstream %s; leave out --upstream, or give --backend another name",
			b.Name, b.Upstream)
	}
	return b, nil
}

// server returns the address that the description's paths are below. It may be only a path.
func (d *Description) server() string {
	if d.isSwagger() {
		origin := ""
		if host := d.root.text("host"); host != "" {
			origin = "https://" + host
		}
		return strings.TrimRight(origin+d.root.text("basePath"), "/")
	}
	server := asObject(child(d.root["servers"], "0"))
	return strings.TrimRight(placeholder().ReplaceAllStringFunc(server.text("url"), func(place string) string {
		return cmp.Or(server.object("variables").object(strings.Trim(place, "{}")).text("default"), place)
	}), "/")
}

// basePath returns what must go between the upstream and the description's paths. SDKs differ in whether their base
// URL has it, and the upstream is that base URL.
func (d *Description) basePath(upstream string) string {
	server, err := url.Parse(d.server())
	if err != nil {
		return ""
	}
	path := strings.TrimRight("/"+strings.TrimLeft(server.Path, "./"), "/")
	if strings.HasSuffix(upstream, path) {
		return ""
	}
	return strings.NewReplacer("{", "{{", "}", "}}").Replace(path)
}

func (d *Description) securitySchemes() (schemes []object) {
	all := d.root.object("components").object("securitySchemes")
	if d.isSwagger() {
		all = d.root.object("securityDefinitions")
	}
	for _, name := range all.names() {
		if scheme, err := d.resolve(all[name]); err == nil {
			schemes = append(schemes, scheme)
		}
	}
	return schemes
}

// carriesSecret reports whether a parameter is one in which the API takes its key.
func (d *Description) carriesSecret(in input) bool {
	return slices.ContainsFunc(d.schemes, func(s object) bool {
		return s.text("in") == in.kind && strings.EqualFold(s.text("name"), in.name)
	})
}

// placeSecret chooses among the ways in which the API takes a secret: Bearer if it can, and the query last.
func (d *Description) placeSecret(b *backend) {
	find := func(match func(s object) bool) object {
		if i := slices.IndexFunc(d.schemes, match); i >= 0 {
			return d.schemes[i]
		}
		return nil
	}
	bearer := find(func(s object) bool {
		return strings.EqualFold(s.text("scheme"), "bearer") || s.text("type") == "oauth2" ||
			s.text("type") == "openIdConnect"
	})
	authorization := find(func(s object) bool {
		return s.text("in") == "header" && strings.EqualFold(s.text("name"), "Authorization")
	})
	header := find(func(s object) bool { return s.text("in") == "header" })
	basic := find(func(s object) bool { return s.text("type") == "basic" || strings.EqualFold(s.text("scheme"), "basic") })
	switch {
	case bearer != nil:
	case authorization != nil:
		// Only the prose says what goes before such a key.
		if prose := strings.ToLower(authorization.text("description")); strings.Contains(prose, `"token`) {
			b.SecretScheme = "token"
		} else if !strings.Contains(prose, "bearer") {
			b.SecretScheme = "(none)"
		}
	case header != nil:
		b.SecretHeader = header.text("name")
	case basic != nil:
		b.SecretScheme = "Basic"
	default:
		b.SecretQuery = find(func(s object) bool { return s.text("in") == "query" }).text("name")
	}
}
