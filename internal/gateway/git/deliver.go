package git

import (
	"net/url"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// Connect implements protocol.Connector.
func (l *lease) Connect(connection map[string]string) {
	connection["forge"], connection["repositories"] = l.config.URL, strings.Join(l.Repos, " ")
}

// Deliver sends git to the gateway in place of the forge. The token goes under the neutral names.
func Deliver(cred backends.Credential) backends.Delivery {
	gateway := cred.Connection["url"]
	address, err := url.Parse(gateway)
	if err != nil {
		return backends.Delivery{}
	}
	return backends.Delivery{
		GitOrigin: address.Scheme + "://" + address.Host,
		GitRoute: &backends.GitRoute{
			Forge: cred.Connection["forge"], Gateway: gateway, Repositories: strings.Fields(cred.Connection["repositories"]),
		},
	}
}
