package openapi

import (
	"github.com/jitissuer/jit-issuer/binding"
)

// These types are the config's keys, in the order in which a reader wants them.
type (
	action struct {
		Name        string `yaml:"name"`
		Description string `yaml:"description,omitempty"`
		Backend     string `yaml:"backend"`
		Args        []arg  `yaml:"args,omitempty"`
		Grant       grant  `yaml:"grant"`
	}
	arg struct {
		Name        string          `yaml:"name"`
		Type        binding.ArgType `yaml:"type"`
		List        bool            `yaml:"list,omitempty"`
		Values      []string        `yaml:"values,omitempty,flow"`
		Pattern     string          `yaml:"pattern,omitempty"`
		Description string          `yaml:"description,omitempty"`
	}
	grant struct {
		request  `yaml:",inline"`
		Requests []request    `yaml:"requests,omitempty"`
		GitHub   *gitHubGrant `yaml:"github,omitempty,flow"`
	}
	gitHubGrant struct {
		Repositories []string          `yaml:"repositories"`
		Permissions  map[string]string `yaml:"permissions"`
	}
	request struct {
		Method      string            `yaml:"method,omitempty"`
		Path        string            `yaml:"path,omitempty"`
		Query       map[string]string `yaml:"query,omitempty,flow"`
		Body        map[string]string `yaml:"body,omitempty,flow"`
		Form        map[string]string `yaml:"form,omitempty,flow"`
		Files       map[string]string `yaml:"files,omitempty,flow"`
		Headers     map[string]string `yaml:"headers,omitempty,flow"`
		Free        []string          `yaml:"free,omitempty,flow"`
		Repeat      []string          `yaml:"repeat,omitempty,flow"`
		IgnoreEmpty []string          `yaml:"ignore_empty,omitempty,flow"`
		AnyCase     []string          `yaml:"any_case,omitempty,flow"`
		PathEscapes string            `yaml:"path_escapes,omitempty"`
		Follow      *follow           `yaml:"follow,omitempty,flow"`
		MaxUses     int               `yaml:"max_uses,omitempty"`
	}
	follow struct {
		Paths []string `yaml:"paths,omitempty"`
		Query []string `yaml:"query,omitempty"`
	}
)
