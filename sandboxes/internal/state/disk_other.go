//go:build unix && !linux

package state

func inMemory(string) bool { return false }
