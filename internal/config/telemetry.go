package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
)

// Tracing says where spans go.
type Tracing struct {
	// Endpoint is the URL of a collector's OTLP/HTTP receiver.
	Endpoint string `yaml:"endpoint"`
	// Sample is the fraction of executions that are traced.
	Sample float64 `yaml:"sample"`
}

// Metrics names the bearer token that /metrics asks for.
type Metrics struct {
	TokenEnv  string `yaml:"token_env"`
	TokenFile string `yaml:"token_file"`
}

// Token returns the token, or "" if none is named.
func (m Metrics) Token() (string, error) {
	if m == (Metrics{}) {
		return "", nil
	}
	return Login{Name: "metrics", PasswordEnv: m.TokenEnv, PasswordFile: m.TokenFile}.Password()
}

func (c Config) validateTelemetry() error {
	var faults []error
	collector, err := url.Parse(c.Tracing.Endpoint)
	if c.Tracing.Endpoint != "" &&
		(err != nil || (collector.Scheme != "http" && collector.Scheme != "https") || collector.Host == "" || collector.User != nil) {
		faults = append(faults, errors.New("tracing.endpoint must be a URL such as http://127.0.0.1:4318, with no password: "+
			"headers go in OTEL_EXPORTER_OTLP_HEADERS"))
	}
	if sample := c.Tracing.Sample; sample < 0 || sample > 1 || math.IsNaN(sample) {
		faults = append(faults, fmt.Errorf("tracing.sample is %v, and must be from 0 to 1", sample))
	}
	if c.Metrics.TokenEnv != "" && c.Metrics.TokenFile != "" {
		faults = append(faults, errors.New("metrics: give one of token_env and token_file"))
	}
	return errors.Join(faults...)
}
