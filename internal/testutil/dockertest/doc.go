// Package dockertest starts a real Docker engine for tests and benchmarks, on
// Linux. It may import testenv and templatetest.
package dockertest
