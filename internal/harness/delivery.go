package harness

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/secret"
)

// delivery is how one lease reaches a tool. Its variables are known to be safe to set.
type delivery struct {
	backends.Delivery
	backendType string
	expiresAt   time.Time
	// action and release are those of a mapped tool's [broker.ToolLease].
	action  string
	release broker.Release
}

// deliveryOf returns the delivery that the lease's backend asks for, or a generic one if it asks for none. It refuses a
// delivery that would set a dangerous variable.
func deliveryOf(lease *client.Lease) (delivery, error) {
	asked := lease.Delivery
	// An issuer of an earlier release sends none, and has only the built-in backends.
	if newDriver := server.Drivers()[lease.BackendType]; asked == nil && newDriver != nil {
		if deliverer, ok := newDriver().(backends.Deliverer); ok {
			asked = new(deliverer.Deliver(backends.Credential{Fields: lease.Credential, Connection: lease.Connection}))
		}
	}
	d := delivery{Delivery: *cmp.Or(asked, &backends.Delivery{}), backendType: lease.BackendType, expiresAt: lease.ExpiresAt}
	for _, name := range d.names() {
		if !isSafeToDeliver(name) {
			return delivery{}, fmt.Errorf("the %.80q backend wants to set %.80q, which is no variable's name or could "+
				"change what a program runs or trusts; the backend must deliver its credential under another name",
				lease.BackendType, name)
		}
	}
	if len(d.names())+len(d.Addresses) == 0 {
		generic := genericDelivery(lease)
		d.Settings, d.Secrets, d.Addresses = generic.Settings, generic.Secrets, generic.Addresses
	}
	if d.GitOrigin != "" && (len(d.Secrets) != 1 || !gitOriginPattern.MatchString(d.GitOrigin)) {
		return delivery{}, fmt.Errorf("the %.80q backend must give git exactly one secret, and an origin such as https://github.com",
			lease.BackendType)
	}
	if route := d.GitRoute; route != nil &&
		(d.GitOrigin == "" || originOf(route.Gateway) != originOf(d.GitOrigin) || !strings.HasPrefix(route.Forge, "http")) {
		return delivery{}, fmt.Errorf("the %.80q backend must route git from an http or https forge to its own origin",
			lease.BackendType)
	}
	return d, nil
}

var notInNames = regexp.MustCompile(`\W`)

// genericDelivery puts the credential and its address into ISSUER_* variables, for a backend that names none itself.
func genericDelivery(lease *client.Lease) backends.Delivery {
	variable := func(prefix, key string) string {
		return prefix + strings.ToUpper(notInNames.ReplaceAllString(key, "_"))
	}
	d := backends.Delivery{Settings: map[string]string{}, Secrets: map[string]secret.Value{}}
	for key, value := range lease.Credential {
		if key == "token" {
			d.Secrets["ISSUER_ACCESS_TOKEN"] = value
		} else {
			d.Secrets[variable("ISSUER_CREDENTIAL_", key)] = value
		}
	}
	// The variable is claimed even if it is empty, so that a tool never sees one lease's secret with another's address.
	d.Settings["ISSUER_SERVICE_URL"] = lease.Connection["url"]
	for key, value := range lease.Connection {
		if key != "url" {
			d.Settings[variable("ISSUER_CONNECTION_", key)] = value
		}
	}
	d.Addresses = []string{":" + lease.Connection["port"]}
	// A token's audience is given as its url, though it may be only a name, such as mail:22.
	if lease.Connection["port"] == "" && strings.Contains(lease.Connection["url"], "://") {
		d.Addresses[0] = lease.Connection["url"]
	}
	return d
}

// names lists every variable that the delivery names, also those that it leaves empty.
func (d delivery) names() []string {
	return slices.Concat(
		slices.Sorted(maps.Keys(d.Settings)), slices.Sorted(maps.Keys(d.Secrets)), slices.Sorted(maps.Keys(d.Files)))
}

// settings returns the variables that hold no secret.
func (d delivery) settings() environment {
	env := maps.Clone(d.Settings)
	// Only this machine knows where its certificates are, so no backend can say it.
	if sslMode, forLibpq := env["PGSSLMODE"]; forLibpq {
		env["PGSSLROOTCERT"] = postgresRoots(sslMode)
	}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	return env
}

// setSecrets puts the secrets in env, and writes the files into dir.
func (d delivery) setSecrets(env environment, dir string) error {
	for name, value := range d.Secrets {
		env[name] = value.Reveal()
		if d.GitOrigin != "" {
			maps.Copy(env, gitHelperConfig(d.GitOrigin, name, gitRouteConfig(d.GitRoute)...))
		}
	}
	for name, text := range d.Files {
		file, err := os.CreateTemp(dir, strings.ToLower(name)+"-")
		if err != nil {
			return err
		}
		_, err = file.WriteString(text.Reveal())
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		env[name] = file.Name()
	}
	return d.setMySQLOptions(env, dir)
}

func (d delivery) hasAWSKeys() bool { return !d.Secrets["AWS_ACCESS_KEY_ID"].IsZero() }

// secretText returns the secrets as one text, for a descriptor or a helper's reply: the
// only one, AWS keys in the form of a credential_process, or else a JSON object by variable.
func (d delivery) secretText() string {
	all := map[string]any{}
	for _, secrets := range []map[string]secret.Value{d.Secrets, d.Files} {
		for name, value := range secrets {
			if len(d.Secrets)+len(d.Files) == 1 {
				return value.Reveal()
			}
			all[name] = value
		}
	}
	if d.hasAWSKeys() {
		all = map[string]any{
			"Version": 1, "AccessKeyId": all["AWS_ACCESS_KEY_ID"], "SecretAccessKey": all["AWS_SECRET_ACCESS_KEY"],
			"SessionToken": d.Secrets["AWS_SESSION_TOKEN"], "Expiration": d.expiresAt.UTC().Format(time.RFC3339),
		}
	}
	text, _ := json.Marshal(all, api.RevealSecrets, json.Deterministic(true)) // Text that came as JSON always encodes.
	return string(text)
}

// ports returns the TCP ports of the addresses. One that names none has its scheme's, or 443.
func (d delivery) ports() (ports []uint16) {
	for _, address := range d.Addresses {
		u, err := url.Parse(address)
		if err != nil || u.Host == "" {
			u = &url.URL{Host: address}
		}
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil && u.Scheme == "http" {
			port = 80
		} else if err != nil {
			port = 443
		}
		ports = append(ports, uint16(port))
	}
	return ports
}

// hosts returns the HOST:PORT of each address of the backend whose host is known.
func (d delivery) hosts() (hosts []string) {
	if d.GitOrigin != "" {
		d.Addresses = append(slices.Clone(d.Addresses), d.GitOrigin)
	}
	defaultHost := cmp.Or(d.Settings["ISSUER_CONNECTION_HOST"], hostInURL(d.Settings["ISSUER_SERVICE_URL"]))
	// On AWS itself, each service and bucket has a host of its own.
	if region := d.Settings["AWS_REGION"]; strings.HasPrefix(region, "cn-") {
		defaultHost = "*." + region + ".amazonaws.com.cn"
	} else if region != "" {
		defaultHost = "*." + region + ".amazonaws.com"
	}
	for i, port := range d.ports() {
		if host := cmp.Or(hostInURL(d.Addresses[i]), hostInURL("//"+d.Addresses[i]), defaultHost); host != "" {
			hosts = append(hosts, net.JoinHostPort(host, strconv.Itoa(int(port))))
		}
	}
	return hosts
}
