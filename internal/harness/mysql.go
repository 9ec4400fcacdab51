package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// maxOptionLine is well under the 4 KB at which the clients split a line, and read the rest as another option.
const maxOptionLine = 2048

// setMySQLOptions writes the option files of the mysql and mariadb clients into dir, if the delivery is for them: they
// read a password and an address from variables, but not a user, a database or a TLS mode. An option file can load
// code, so a backend may not send one. These hold no secret.
func (d delivery) setMySQLOptions(env environment, dir string) error {
	if d.Settings["MYSQL_USER"] == "" {
		return nil
	}
	mode := d.Settings["MYSQL_SSL_MODE"]
	// Without a host, the clients are left to find the server as they usually do.
	shared := mysqlOption("user", d.Settings["MYSQL_USER"])
	if host := d.Settings["MYSQL_HOST"]; host != "" {
		shared += mysqlOption("host", host) + mysqlOption("port", d.Settings["MYSQL_TCP_PORT"]) + "protocol=TCP\n"
	}
	forMySQL, forMariaDB := mysqlOption("ssl-mode", mode), ""
	switch mode {
	case "":
	case "DISABLED":
		forMySQL, forMariaDB = forMySQL+"loose-get-server-public-key\n", "skip-ssl\n"
	case "PREFERRED", "REQUIRED":
		forMariaDB = "ssl\nskip-ssl-verify-server-cert\n"
	default:
		paths := []string{os.Getenv("SSL_CERT_FILE")}
		// Without a check of the name, any certificate from a public authority would pass.
		if mode == "VERIFY_IDENTITY" {
			paths = append(paths, systemRoots...)
		}
		shared += mysqlOption("ssl-ca", firstExisting(paths))
		forMariaDB = "ssl\nssl-verify-server-cert\n"
	}
	// Each client refuses some of the other's options. MariaDB's looks in MYSQL_HOME only if its own is not set.
	for variable, own := range map[string]string{"MYSQL_HOME": forMySQL, "MARIADB_HOME": forMariaDB} {
		folder, err := os.MkdirTemp(dir, "mysql-")
		if err != nil {
			return err
		}
		text := "[client]\n" + shared + own + "[mysql]\n" + mysqlOption("database", d.Settings["MYSQL_DATABASE"])
		for line := range strings.Lines(text) {
			if name, _, _ := strings.Cut(line, "="); len(line) > maxOptionLine {
				return fmt.Errorf("the value of MySQL's option %s is too long for an option file; use one of under %d bytes",
					name, maxOptionLine)
			}
		}
		if err := os.WriteFile(filepath.Join(folder, "my.cnf"), []byte(text), 0o600); err != nil { //nolint:gosec // The folder is new.
			return err
		}
		env[variable] = folder
	}
	return nil
}

// mysqlOption returns a line of an option file, in which value stays text, or nothing for an empty value.
func mysqlOption(name, value string) string {
	if value == "" {
		return ""
	}
	return name + `="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(value) + "\"\n"
}
