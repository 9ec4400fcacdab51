// Package deploy holds no code. Its tests check the alert rules, the systemd unit
// and the Kubernetes manifests beside it.
package deploy
