package harness

import (
	"os"
	"path/filepath"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// trustVars name files of public certificates.
var trustVars = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
	"GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "PGSSLROOTCERT",
}

// systemRoots are where systems keep the certificates of public authorities.
var systemRoots = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// postgresRoots returns the file of certificates that libpq should trust in an sslmode,
// or "" if there is none or the user has chosen.
func postgresRoots(sslMode string) string {
	if os.Getenv("PGSSLROOTCERT") != "" {
		return ""
	}
	paths := []string{filepath.Join("/", confine.HomeDir(), ".postgresql", "root.crt")}
	// Without a check of the name, any certificate from a public authority would pass.
	if sslMode == "verify-full" {
		paths = append(append(paths, os.Getenv("SSL_CERT_FILE")), systemRoots...)
	}
	return firstExisting(paths)
}

// firstExisting returns "" if none of the files exists.
func firstExisting(paths []string) string {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil { //nolint:gosec // The user's own variables.
			return path
		}
	}
	return ""
}
