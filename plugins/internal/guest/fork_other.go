//go:build !linux

package guest

func keepFromForks([]byte) {}
