//go:build !linux

package agent

var modes map[string]func(args []string) error
