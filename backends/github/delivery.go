package github

import (
	"regexp"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

var installationToken = regexp.MustCompile(`\bghs_[\w.-]{20,}`)

// Deliver implements backends.Deliverer, for gh and git.
func (*Config) Deliver(cred backends.Credential) backends.Delivery {
	api, host := cred.Connection["url"], cred.Connection["host"]
	// gh sends GH_TOKEN to github.com, whatever GH_HOST says.
	variable := "GH_ENTERPRISE_TOKEN"
	if host == "github.com" || strings.HasSuffix(host, ".ghe.com") {
		variable = "GH_TOKEN"
	}
	scheme, _, _ := strings.Cut(api, ":")
	return backends.Delivery{
		Settings:  map[string]string{"GH_HOST": host},
		Secrets:   map[string]secret.Value{variable: cred.Fields["token"]},
		Addresses: []string{api, scheme + "://" + host},
		GitOrigin: strings.ToLower(scheme + "://" + host),
	}
}

// Traits implements backends.Describer.
func (c *Config) Traits() backends.Traits {
	return backends.Traits{
		TokenPattern: installationToken, GitOrigin: c.site().String(), Account: "GitHub App " + c.AppID + " at " + c.APIURL,
	}
}
