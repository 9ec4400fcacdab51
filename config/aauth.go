package config

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
	"github.com/jitissuer/jit-issuer/tokens"
)

// aauthSection lists the servers whose AAuth tokens are trusted. If it lists none, AAuth is off.
type aauthSection struct {
	AgentProviders []AAuthServer `yaml:"agent_providers" doc:"Who vouches for AAuth agents."`
	PersonServers  []AAuthServer `yaml:"person_servers" doc:"Who vouches for the people that those agents work for."`
}

// AAuthServer is an agent provider or a person server.
type AAuthServer struct {
	Name     string       `yaml:"name" doc:"The prefix of its identities; no provider or other server may have it."`
	Issuer   string       `yaml:"issuer" doc:"The iss of its tokens, such as https://agents.example.com."`
	CAFile   setting.File `yaml:"ca_file" doc:"The certificates to trust when fetching its keys, instead of the system's."`
	JWKSURL  string       `yaml:"jwks_url" doc:"Where its keys are, if not at the origin of its issuer."`
	Subjects []string     `yaml:"subjects" doc:"The subs that it may vouch for, each exact or with * at one end. By default, any."`
}

// Admits reports whether the server may vouch for a subject.
func (s *AAuthServer) Admits(subject string) bool {
	return s.Subjects == nil || slices.ContainsFunc(s.Subjects, func(pattern string) bool {
		if prefix, suffix, wild := strings.Cut(pattern, "*"); wild {
			return strings.HasPrefix(subject, prefix) && strings.HasSuffix(subject, suffix)
		}
		return subject == pattern
	})
}

// Validate checks the entry.
func (s *AAuthServer) Validate() error {
	if err := binding.CheckName(s.Name); err != nil {
		return setting.Errorf("name", "%v", err)
	}
	if s.Subjects != nil && len(s.Subjects) == 0 {
		return setting.Errorf("subjects", "is empty; list some, or leave it out to admit any")
	}
	for i, pattern := range s.Subjects {
		prefix, suffix, _ := strings.Cut(pattern, "*")
		if pattern == "" || prefix != "" && suffix != "" || strings.Contains(suffix, "*") {
			return setting.Errorf(fmt.Sprintf("subjects[%d]", i), `must be a token's sub, or part of one with * at one end, such as "*@example.com"`)
		}
	}
	if s.JWKSURL != "" {
		if err := setting.CheckURL("jwks_url", s.JWKSURL, false); err != nil {
			return err
		}
	}
	if u, err := url.Parse(s.Issuer); err == nil && u.Hostname() != "" && s.Issuer == u.Scheme+"://"+strings.ToLower(u.Host) {
		if u.Scheme == "https" && u.Port() == "" || setting.IsLoopback(u.Hostname()) {
			return setting.CheckURL("issuer", s.Issuer, false)
		}
	}
	return setting.Errorf("issuer", "is not an AAuth server's identifier; write it as https://agents.example.com, in lower case, with no port, path or final slash")
}

// Validate checks the section.
func (a *aauthSection) Validate() error {
	if len(a.PersonServers) > 0 && len(a.AgentProviders) == 0 {
		return setting.Errorf("agent_providers", "is missing; a person token names no agent, so list who vouches for the agents")
	}
	return nil
}

// Servers returns the agent providers for the role agent, and the person servers for the role principal.
func (a *aauthSection) Servers(role tokens.Role) []AAuthServer {
	return map[tokens.Role][]AAuthServer{tokens.Agent: a.AgentProviders, tokens.Principal: a.PersonServers}[role]
}

// checkAAuthNames refuses a server whose name is already taken, since two sources could then vouch for one identity.
// It also refuses an issuer that is listed twice, since one identity would then have two names.
func (c *Config) checkAAuthNames(at yamlfile.Node) {
	if !at.OK() {
		return
	}
	var taken []string
	for _, p := range c.Providers {
		taken = append(taken, p.Name)
	}
	check := func(key string, servers []AAuthServer) {
		for i, s := range servers {
			switch {
			case slices.Contains(taken, s.Name):
				at.Report(setting.Errorf(fmt.Sprintf("%s[%d].name", key, i), "%q is the name of a provider or of another server; choose one of its own", s.Name))
			case slices.ContainsFunc(servers[:i], func(earlier AAuthServer) bool { return earlier.Issuer == s.Issuer }):
				at.Report(setting.Errorf(fmt.Sprintf("%s[%d].issuer", key, i), "is listed twice; keep one entry"))
			}
			taken = append(taken, s.Name)
		}
	}
	check("agent_providers", c.AAuth.AgentProviders)
	check("person_servers", c.AAuth.PersonServers)
}

// ProviderNames returns the names of the providers and AAuth servers for a role. Each identity in that role starts
// with one of them, as corp:alice does with corp. The login provider is among the agents', since people name their own.
func (c *Config) ProviderNames(role tokens.Role) (names []string) {
	for _, p := range c.Providers {
		if p.For == role || role == tokens.Agent && c.Login != nil && p.Name == c.Login.Provider {
			names = append(names, p.Name)
		}
	}
	for _, s := range c.AAuth.Servers(role) {
		names = append(names, s.Name)
	}
	return names
}
