package kubernetes

import "testing"

func TestTheServerIsAtTheIssuersPort(t *testing.T) {
	for url, want := range map[string]string{
		"http://issuer.example.com/gateway/k8s":  "https://issuer.example.com:80/gateway/k8s",
		"http://[::1]/gateway/k8s":               "https://[::1]:80/gateway/k8s",
		"http://127.0.0.1:8400/gateway/k8s":      "https://127.0.0.1:8400/gateway/k8s",
		"https://issuer.example.com/gateway/k8s": "https://issuer.example.com/gateway/k8s",
	} {
		connection := map[string]string{"url": url}
		if new(Scope).Connect(connection); connection[serverKey] != want {
			t.Errorf("for %s, got %s", url, connection[serverKey])
		}
	}
}
