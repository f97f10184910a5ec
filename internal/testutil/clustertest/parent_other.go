//go:build !linux

package clustertest

import "syscall"

func withParent() *syscall.SysProcAttr { return nil }
