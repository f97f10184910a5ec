// Package launchtest holds the tests and benchmarks that the local and gvisor
// back ends share. It is for tests alone.
package launchtest
