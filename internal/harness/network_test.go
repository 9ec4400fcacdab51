package harness

import (
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestHosts(t *testing.T) {
	for _, c := range []struct {
		backendType string
		connection  at
		want        string
	}{
		{"vault", nil, ""},
		{"postgres", at{"host": "::1", "port": "6432"}, "[::1]:6432"},
		{"vault", at{"engine": "mysql", "host": "db.example.com"}, "db.example.com:3306"},
		{"aws", at{"region": "eu-west-1"}, "*.eu-west-1.amazonaws.com:443"},
		{"aws", at{"region": "cn-north-1"}, "*.cn-north-1.amazonaws.com.cn:443"},
		{"aws", at{"region": "eu-west-1", "endpoint": "https://minio.example.com:9000"}, "minio.example.com:9000"},
		{"github", at{"url": "https://api.example.com", "host": "example.com"}, "api.example.com:443 example.com:443 example.com:443"},
		{"token", at{"url": "http://localhost/mail"}, "localhost:80"},
		{"token", at{"url": "urn:example:mail"}, ""},
		{"token", at{"url": "mail:22"}, ""},
		{"other", at{"host": "cache", "port": "6379"}, "cache:6379"},
		{"other", at{"url": "redis://cache", "port": "6379"}, "cache:6379"},
	} {
		if got := strings.Join(fromEarlierIssuer(t, c.backendType, c.connection).hosts(), " "); got != c.want {
			t.Errorf("%s at %v has the hosts %q, want %q", c.backendType, c.connection, got, c.want)
		}
	}
}

func TestNeededHostsAreAllowedButLimitNothing(t *testing.T) {
	opts, policy := ConfineOptions{NeededHosts: []string{"127.0.0.1:7001"}}, confine.Policy{}
	network, err := opts.openNetwork(environment{}, &policy)
	if err != nil || network.gate != nil || policy.ServeNetwork != nil {
		t.Fatalf("the network is limited: %v", err)
	}
	opts.AllowHosts = []string{"127.0.0.1:7002"}
	network, err = opts.openNetwork(environment{}, &policy)
	expect.OK(t, err)
	defer network.close()
	if policy.ServeNetwork == nil || !slices.Contains(network.ports, 7001) || !slices.Contains(network.ports, 7002) {
		t.Errorf("the ports are %d", network.ports)
	}
}
