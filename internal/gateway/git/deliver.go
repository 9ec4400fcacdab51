package git

import (
	"net/url"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

// Connect implements protocol.Connector.
func (l *lease) Connect(connection map[string]string) { connection["forge"] = l.config.URL }

// Deliver sends git to the gateway in place of the forge.
func Deliver(cred backends.Credential) backends.Delivery {
	gateway := cred.Connection["url"]
	address, err := url.Parse(gateway)
	if err != nil {
		return backends.Delivery{}
	}
	return backends.Delivery{
		Settings:  map[string]string{"ISSUER_SERVICE_URL": gateway},
		Secrets:   map[string]secret.Value{"ISSUER_ACCESS_TOKEN": cred.Fields["token"]},
		Addresses: []string{gateway},
		GitOrigin: address.Scheme + "://" + address.Host,
		GitRoute:  &backends.GitRoute{Forge: cred.Connection["forge"], Gateway: gateway},
	}
}
