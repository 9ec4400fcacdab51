package confine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// LongLivedCredentials lists the paths where this user's tools keep long-lived credentials, for a
// Policy to hide.
func LongLivedCredentials() []string {
	paths := []string{"/var/run/secrets"}
	for _, name := range []string{
		"AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
		"GH_CONFIG_DIR", "PGPASSFILE", "PGSERVICEFILE", "GOOGLE_APPLICATION_CREDENTIALS", "SSH_AUTH_SOCK",
	} {
		if path := os.Getenv(name); path != "" {
			paths = append(paths, path)
		}
	}
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		paths = append(paths, filepath.Join(dir, "gh"), filepath.Join(dir, "git", "credentials"), filepath.Join(dir, "jit-issuer"))
	}
	if home := HomeDir(); home != "" {
		for _, name := range []string{
			".aws", ".ssh", ".config/gh", ".config/git/credentials", ".git-credentials", ".netrc", ".pgpass", ".pg_service.conf",
			".vault-token", ".kube", ".docker", ".config/gcloud", ".azure", ".gnupg", ".config/jit-issuer",
		} {
			paths = append(paths, filepath.Join(home, name))
		}
	}
	return paths
}

// toolCredentials are where development tools keep tokens, often beside the tool itself. Each path
// starts at the home, or at the folder that a variable names.
var toolCredentials = []string{
	"~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", "~/.bunfig.toml", "~/.pypirc", "~/.pip/pip.conf",
	"~/.config/pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$PIP_CONFIG_FILE", "~/.config/pypoetry/auth.toml",
	"$XDG_CONFIG_HOME/pypoetry/auth.toml", "~/.local/share/uv/credentials", "$XDG_DATA_HOME/uv/credentials",
	"~/.cargo/credentials", "~/.cargo/credentials.toml", "$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml",
	"~/.gem/credentials", "~/.local/share/gem/credentials", "~/.bundle/config", "~/.composer/auth.json",
	"~/.config/composer/auth.json", "~/.m2/settings.xml", "~/.m2/settings-security.xml", "~/.gradle/gradle.properties",
	"~/.nuget/NuGet/NuGet.Config", "~/.terraform.d/credentials.tfrc.json", "~/.terraformrc",
	"~/.pulumi/credentials.json", "~/.fly/config.yml", "~/.oci/config", "~/.s3cfg", "~/.config/hub",
	"~/.config/glab-cli/config.yml", "~/.config/containers/auth.json", "~/.config/helm/registry/config.json",
	"~/.config/rclone/rclone.conf", "~/.config/sops/age/keys.txt", "~/.cache/huggingface/token", "~/.my.cnf",
	"~/.mylogin.cnf", "~/.password-store", "~/.local/share/keyrings", "~/.local/share/python_keyring", "$KUBECONFIG",
	"$DOCKER_CONFIG/config.json", "$NETRC", "$GNUPGHOME", "$CLOUDSDK_CONFIG", "$AZURE_CONFIG_DIR",
}

// ToolCredentials lists the credentials of this user's development tools that exist. It leaves out those that one of
// the variables in passed leads to, since whoever passes that on means them to be used.
func ToolCredentials(passed []string) (paths []string) {
	for _, pattern := range toolCredentials {
		start, rest, _ := strings.Cut(pattern, "/")
		folders := []string{HomeDir()}
		if name, ok := strings.CutPrefix(start, "$"); ok {
			if slices.Contains(passed, name) {
				continue
			}
			folders = filepath.SplitList(os.Getenv(name))
		}
		for _, folder := range folders {
			if _, err := os.Stat(filepath.Join(folder, rest)); err == nil && folder != "" { //nolint:gosec // The user's own variables.
				paths = append(paths, filepath.Join(folder, rest))
			}
		}
	}
	return paths
}
