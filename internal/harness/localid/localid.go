// Package localid finds local identities: private keys, kept beside the config file, that stand in for an identity
// provider. It returns a signer only for a key that one of the config's providers trusts for that role.
package localid

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// KeyFile returns where a role's key is by default, relative to the config file.
func KeyFile(role tokens.Role) string { return filepath.Join("identities", string(role)+".pem") }

// Signer returns the key at keyPath, or at KeyFile if that is "", with the issuer
// and audience of the role's provider whose jwks_file holds it.
func Signer(cfg *config.Config, role tokens.Role, keyPath string) (client.Signer, error) {
	signer, _, err := find(cfg, role, keyPath)
	return signer, err
}

// Token returns a JWT by the key that Signer finds. Each of claims is NAME=VALUE, by its name in the provider's config.
func Token(cfg *config.Config, role tokens.Role, keyPath, subject string, groups, claims []string) (secret.Value, error) {
	signer, provider, err := find(cfg, role, keyPath)
	if err != nil {
		return secret.Value{}, err
	}
	written, err := claim.ParsePairs(claims)
	if err != nil {
		return secret.Value{}, err
	}
	typed, err := claim.ReadWritten(provider.Name, provider.Claims, written)
	if err != nil {
		return secret.Value{}, err
	}
	return signer.TokenWithClaims(subject, claim.Payload(provider.Claims, typed), groups...)
}

// Name returns the identity that a Token for subject proves, such as user:alice.
func Name(cfg *config.Config, role tokens.Role, subject string) (string, error) {
	_, provider, err := find(cfg, role, "")
	if err != nil {
		return "", err
	}
	return provider.Name + ":" + subject, nil
}

func find(cfg *config.Config, role tokens.Role, keyPath string) (client.Signer, *tokens.ProviderConfig, error) {
	if keyPath == "" {
		keyPath = filepath.Join(filepath.Dir(cfg.Path), KeyFile(role))
	}
	key, err := tokens.LoadKey(keyPath)
	if errors.Is(err, fs.ErrNotExist) {
		return client.Signer{}, nil, fmt.Errorf("there is no local %s key %s; name one, or start from a folder made by: issuer init",
			role, keyPath)
	}
	if err != nil {
		return client.Signer{}, nil, err
	}
	var unread error
	for _, provider := range cfg.Providers {
		if provider.For != role || provider.JWKSFile == "" {
			continue
		}
		found, err := jwksContains(provider.JWKSFile, key)
		if found {
			return client.Signer{Key: key, Issuer: provider.Issuer, Audience: provider.Audience}, &provider, nil
		}
		if err != nil {
			unread = errors.Join(unread, fmt.Errorf("provider %s: %w", provider.Name, err))
		}
	}
	return client.Signer{}, nil, errors.Join(fmt.Errorf("no provider with for: %s has the key %s in its jwks_file; "+
		"add one to %s", role, keyPath, cfg.Path), unread)
}

// jwksContains reports whether the JSON Web Key Set in file has the public half of key.
func jwksContains(file setting.File, key *tokens.Key) (bool, error) {
	data, err := file.Read()
	if err != nil {
		return false, err
	}
	var set struct{ Keys []jsontext.Value }
	if json.Unmarshal(data, &set) != nil {
		return false, fmt.Errorf("%s is not a JSON Web Key Set", file)
	}
	return slices.ContainsFunc(set.Keys, func(raw jsontext.Value) bool {
		thumbprint, err := jwks.Thumbprint(jwks.PublicKey(raw))
		return err == nil && thumbprint == key.Thumbprint()
	}), nil
}

// User names the account that this process runs as, by number if it has no name.
func User() string {
	if current, err := user.Current(); err == nil && current.Username != "" {
		return current.Username
	}
	return strconv.Itoa(os.Getuid())
}

// HostAdmin is what the audit log calls whoever acts with the issuer's own keys.
func HostAdmin() string { return "host:" + User() }
