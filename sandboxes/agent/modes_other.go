//go:build !linux

package agent

var modes map[string]func(args []string) error

var programs map[string]func(args []string) int
