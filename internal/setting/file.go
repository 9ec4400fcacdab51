package setting

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jitissuer/jit-issuer/secret"
)

// File is a path, written relative to the config file.
type File string

// MaxFileBytes bounds every file that the config names, and the config itself.
const MaxFileBytes = 4 << 20

// Read returns the file's text without a byte order mark, and with LF line ends.
func (f File) Read() ([]byte, error) {
	file, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB; check that it is the right file", f, MaxFileBytes>>20)
	}
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		return nil, fmt.Errorf("%s is saved as UTF-16; save it as UTF-8", f)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
}

// Secret returns the file's text without surrounding space. An empty file is an error.
func (f File) Secret() (secret.Value, error) {
	data, err := f.Read()
	if err != nil {
		return secret.Value{}, err
	}
	text := strings.TrimSpace(string(data))
	if text == "" {
		return secret.Value{}, fmt.Errorf("%s is empty; write the secret into it", f)
	}
	return secret.New(text), nil
}

// CertPool returns the file's certificates, or nil (the system's) if f is empty.
func (f File) CertPool() (*x509.CertPool, error) {
	if f == "" {
		return nil, nil
	}
	data, err := f.Read()
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no PEM certificate", f)
	}
	return pool, nil
}
