package config

import "github.com/jitissuer/jit-issuer/internal/setting"

// telemetrySection says who may read the metrics, and where traces go.
type telemetrySection struct {
	MetricsTokenFile setting.File `yaml:"metrics_token_file" doc:"A Bearer token that /metrics then requires; by default it requires none."`
	TracesEndpoint   string       `yaml:"traces_endpoint" doc:"The URL of an OTLP/HTTP collector; without one, nothing is traced."`
	TracesRatio      float64      `yaml:"traces_ratio" doc:"The share of new traces that is kept, from 0 to 1; 1 by default."`
	AllowPlainHTTP   bool         `yaml:"allow_plain_http" doc:"Allow an http traces_endpoint off loopback."`
}

// Validate checks the section.
func (t *telemetrySection) Validate() error {
	if t.TracesRatio < 0 || t.TracesRatio > 1 {
		return setting.Errorf("traces_ratio", "%v is out of range; write 0 to 1, such as 0.05", t.TracesRatio)
	}
	if t.TracesEndpoint == "" {
		return nil
	}
	return setting.CheckURL("traces_endpoint", t.TracesEndpoint, t.AllowPlainHTTP)
}
