package config

// Telemetry is the telemetry section.
type Telemetry struct{}
