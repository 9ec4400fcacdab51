package config

// Audit is the audit section.
type Audit struct{}
