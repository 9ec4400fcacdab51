package backends

import "github.com/jitissuer/jit-issuer/secret"

// Deliverer is a Driver that says how its credentials reach unchanged tools. Without
// one, a tool gets each field and each part of the connection under a neutral name.
type Deliverer interface {
	// Deliver runs for each exchange, and does no I/O. It may use only the credential's
	// Fields and Connection, and none of the driver's settings: a lease can outlive those.
	// A Delivery with no variable and no address asks for the neutral names.
	Deliver(cred Credential) Delivery
}

// Delivery is what `issuer exec` and `issuer run` give a tool for one credential. It is
// sent with the credential, so they apply it without knowing the backend.
//
// Its keys are the names of variables, in capitals, digits and _. They refuse a delivery
// with a variable that changes what a program runs, loads or trusts, such as LD_PRELOAD.
type Delivery struct {
	// Settings hold no secret. One that is empty is not set, but no other lease may set it.
	Settings map[string]string `json:"settings,omitempty"`
	// Secrets are set too, unless the tool is to read the secret from a descriptor.
	Secrets map[string]secret.Value `json:"secrets,omitempty"`
	// Files are written where only the tool's user can read them, and each variable is set
	// to its file's path. They count as secrets.
	Files map[string]secret.Value `json:"files,omitempty"`
	// Addresses are what a confined tool may connect to: URLs, or HOST:PORT. The host
	// is left out if it is not known.
	Addresses []string `json:"addresses,omitempty"`
	// GitOrigin, such as https://github.com, is the one origin to which git may send the
	// secret as its password. If it is set, Secrets has exactly one entry.
	GitOrigin string `json:"git_origin,omitempty"`
	// GitRoute is set if git is to reach a forge through GitOrigin.
	GitRoute *GitRoute `json:"git_route,omitempty"`
}

// GitRoute sends git to a gateway in place of a forge. Each is the URL below which the repositories are.
type GitRoute struct {
	Forge   string `json:"forge"`
	Gateway string `json:"gateway"`
	// Repositories are those that the lease is for.
	Repositories []string `json:"repositories"`
}
