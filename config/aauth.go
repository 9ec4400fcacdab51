package config

// AAuth is the aauth section.
type AAuth struct{}
