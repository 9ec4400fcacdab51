package protocol

import "net/http"

// Tunneler is the part of Core for requests that switch protocols.
type Tunneler interface {
	// Upgrade is Send for a request with an Upgrade header, over an HTTP/1.1 connection of its own. A reply with the
	// status 101 is for Tunnel, and any other for Relay.
	Upgrade(out Request) (*http.Response, error)
	// Tunnel passes on a reply that switches protocols, and then copies bytes both ways until one side or the lease
	// ends. It cannot mask the secret in them. adjust is as for Relay. An error means that nothing was written.
	Tunnel(reply *http.Response, adjust func(to, from http.Header)) error
}
