package kubernetes

import (
	"cmp"
	"maps"
	"net"
	"net/url"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

// The keys that a connection has beside url.
const (
	serverKey    = "server"
	namespaceKey = "namespace"
	authorityKey = "certificate_authority"
)

// Connect implements protocol.Connector. The server is always https, since client-go keeps its token from any other.
func (s *Scope) Connect(connection map[string]string) {
	connection[serverKey] = connection["url"]
	if server, err := url.Parse(connection["url"]); err == nil && server.Scheme == "http" {
		// The issuer answers TLS on its plain port, which https must name even if it is 80.
		server.Scheme, server.Host = "https", net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "80"))
		connection[serverKey] = server.String()
	}
	for _, r := range s.Rules {
		for _, namespace := range r.Namespaces {
			if namespace != wildcard && connection[namespaceKey] == "" {
				connection[namespaceKey] = namespace
			}
		}
	}
}

// Trusting returns a Kubernetes lease's connection with the certificate, in PEM, that its client is to trust. Any other
// connection is returned as it is.
func Trusting(connection map[string]string, certificate string) map[string]string {
	if connection[serverKey] == "" {
		return connection
	}
	connection = maps.Clone(connection)
	connection[authorityKey] = certificate
	return connection
}

// Deliver hands a credential over as a kubeconfig.
func Deliver(cred backends.Credential) backends.Delivery {
	type object = map[string]any
	const name = "jit-issuer"
	cluster, context := object{"server": cred.Connection[serverKey]}, object{"cluster": name, "user": name}
	if certificate := cred.Connection[authorityKey]; certificate != "" {
		cluster["certificate-authority-data"] = []byte(certificate)
	}
	if namespace := cred.Connection[namespaceKey]; namespace != "" {
		context["namespace"] = namespace
	}
	named := func(key string, value object) []object { return []object{{"name": name, key: value}} }
	text, _ := json.Marshal(object{ // Text always encodes.
		"apiVersion": "v1", "kind": "Config", "current-context": name,
		"clusters": named("cluster", cluster), "contexts": named("context", context),
		"users": named("user", object{"token": cred.Fields["token"].Reveal()}),
	}, json.Deterministic(true))
	return backends.Delivery{
		Files: map[string]secret.Value{"KUBECONFIG": secret.New(string(text))}, Addresses: []string{cred.Connection[serverKey]},
	}
}
