package vault

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// connectTimeout bounds what an unreachable database adds to a revocation.
const connectTimeout = 2 * time.Second

var (
	hostPattern = regexp.MustCompile(`^\w[\w.-]*$`)
	// mysqlNamePattern admits nothing that has a meaning inside quotes, in SQL or in a client's option file.
	mysqlNamePattern = lazy.Regexp(`^[\pL\pN_$-]{0,64}$`)
	sslModes         = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}
)

// database is where the logins work.
type database struct {
	Host        string       `yaml:"host" doc:"The server's name or address."`
	Port        int          `yaml:"port" doc:"The server's port; 5432 by default, or 3306 for MySQL and MariaDB."`
	Name        string       `yaml:"name" doc:"The database's name."`
	SSLMode     string       `yaml:"sslmode" doc:"As in libpq; verify-full by default, or disable on loopback."`
	CAFile      setting.File `yaml:"ca_file" doc:"Certificates that the issuer trusts for the server instead of the system's."`
	ToolAddress string       `yaml:"tool_address" doc:"The HOST:PORT that tools get instead, such as a pooler's."`

	// portOmitted says that the config has no port, so an engine that is learned later gets its own default.
	portOmitted bool
}

// validate takes the engine that the config names, which may be none.
func (d *database) validate(e engine) error {
	if d.Port == 0 {
		d.Port, d.portOmitted = e.defaultPort(), true
	}
	if d.SSLMode == "" && setting.IsLoopback(d.Host) {
		d.SSLMode = "disable"
	}
	d.SSLMode = cmp.Or(d.SSLMode, "verify-full")
	switch {
	case !isHost(d.Host):
		return setting.Errorf("database.host", "is not a host; write one name or address, with no scheme or port")
	case d.Port < 0 || d.Port > 65535:
		return setting.Errorf("database.port", "%d is out of range; write 1 to 65535", d.Port)
	case d.Name == "" && e.isPostgres():
		return setting.Errorf("database.name", "is missing; name the database")
	case e.isMySQL() && !mysqlNamePattern().MatchString(d.Name):
		return setting.Errorf("database.name", "%.80q is not a name; use up to 64 letters, digits, '_', '$' and '-'", d.Name)
	case !slices.Contains(sslModes, d.SSLMode):
		return setting.Errorf("database.sslmode", "%.80q is not a mode; write one of %s",
			d.SSLMode, strings.Join(sslModes, ", "))
	case d.CAFile != "" && !strings.HasPrefix(d.SSLMode, "verify-"):
		return setting.Errorf("database.ca_file", "has no effect with sslmode %s; set sslmode to verify-full", d.SSLMode)
	case d.ToolAddress != "" && !isHostAndPort(d.ToolAddress):
		return setting.Errorf("database.tool_address", "is not HOST:PORT; write it as pooler.example.com:6432")
	}
	return nil
}

func isHost(text string) bool {
	_, notIP := netip.ParseAddr(text)
	return notIP == nil || hostPattern.MatchString(text)
}

func isHostAndPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	number, notPort := strconv.ParseUint(port, 10, 16)
	return err == nil && notPort == nil && number > 0 && isHost(host)
}

// port is empty if none was written and the engine has no default.
func (d *database) port(e engine) string {
	port := d.Port
	if d.portOmitted {
		port = e.defaultPort()
	}
	if port == 0 {
		return ""
	}
	return strconv.Itoa(port)
}

// address is where the issuer and Vault connect, which is never a pooler.
func (d *database) address(e engine) string { return net.JoinHostPort(d.Host, d.port(e)) }

// connection is what callers are told. It names the engine unless that is PostgreSQL, as Deliver expects.
func (d *database) connection(e engine) map[string]string {
	at := map[string]string{}
	if d != nil {
		at = map[string]string{"host": d.Host, "port": d.port(e), "database": d.Name, "sslmode": d.SSLMode}
		if d.ToolAddress != "" {
			at["host"], at["port"], _ = net.SplitHostPort(d.ToolAddress) // It was validated.
		}
	}
	if !e.isPostgres() {
		at["engine"] = string(e)
	}
	maps.DeleteFunc(at, func(_, value string) bool { return value == "" })
	if len(at) == 0 {
		return nil
	}
	return at
}
