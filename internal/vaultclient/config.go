package vaultclient

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

const serviceAccountToken = "/var/run/secrets/kubernetes.io/serviceaccount/token" //nolint:gosec // A path, not a secret.

var pathPattern = regexp.MustCompile(`^\w[\w.-]*(/\w[\w.-]*)*$`)

// Config says where Vault is, and gives exactly one way to log in.
type Config struct {
	Address        string       `yaml:"address" doc:"Vault's URL."`
	AllowPlainHTTP bool         `yaml:"allow_plain_http" doc:"Allow an http address off loopback."`
	CAFile         setting.File `yaml:"ca_file" doc:"Certificates to trust for Vault instead of the system's."`
	Namespace      string       `yaml:"namespace" doc:"The Vault namespace of every request."`
	TokenFile      setting.File `yaml:"token_file" doc:"Log in with the token in this file, which may change at any time."`
	AppRole        *AppRole     `yaml:"approle" doc:"Log in with AppRole."`
	Kubernetes     *Kubernetes  `yaml:"kubernetes" doc:"Log in with a Kubernetes service account."`
}

// AppRole is a login by role id and secret id.
type AppRole struct {
	RoleID       string       `yaml:"role_id" doc:"The role's id."`
	SecretIDFile setting.File `yaml:"secret_id_file" doc:"The file that holds the secret id, read at each login."`
	Mount        string       `yaml:"mount" doc:"Where the auth method is mounted; approle by default."`
}

// Kubernetes is a login by service account token.
type Kubernetes struct {
	Role      string       `yaml:"role" doc:"The Vault role to log in as."`
	TokenFile setting.File `yaml:"token_file" doc:"The service account's token, read at each login; the pod's own by default."`
	Mount     string       `yaml:"mount" doc:"Where the auth method is mounted; kubernetes by default."`
}

// Validate checks the settings and fills in their defaults.
func (c *Config) Validate() error {
	if err := setting.CheckURL("address", c.Address, c.AllowPlainHTTP); err != nil {
		return err
	}
	if c.Namespace != "" {
		if err := CleanPath("namespace", &c.Namespace, ""); err != nil {
			return err
		}
	}
	switch app, pod, file := c.AppRole, c.Kubernetes, c.TokenFile != ""; {
	case file && app == nil && pod == nil:
		return nil
	case !file && app != nil && pod == nil:
		if app.RoleID == "" || app.SecretIDFile == "" {
			return setting.Errorf("approle", "needs both role_id and secret_id_file")
		}
		return CleanPath("approle.mount", &app.Mount, "approle")
	case !file && app == nil && pod != nil:
		if pod.Role == "" {
			return setting.Errorf("kubernetes.role", "is missing; name the Vault role that is bound to the service account")
		}
		pod.TokenFile = cmp.Or(pod.TokenFile, serviceAccountToken)
		return CleanPath("kubernetes.mount", &pod.Mount, "kubernetes")
	}
	return setting.Errorf("token_file", "give exactly one way to log in: token_file, approle or kubernetes")
}

// CleanPath normalises a setting that goes into Vault's URLs and policies. It trims the slashes around it, uses
// fallback if it is empty, and refuses characters that have a special meaning there, such as * and +.
func CleanPath(key string, path *string, fallback string) error {
	*path = cmp.Or(strings.Trim(*path, "/"), fallback)
	if !pathPattern.MatchString(*path) {
		return setting.Errorf(key, "%.80q is not a Vault path; "+
			"use letters, digits, '.', '_' and '-', with '/' between parts", *path)
	}
	return nil
}
