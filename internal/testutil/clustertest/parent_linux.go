package clustertest

import "syscall"

// withParent ends a node even if the test's process dies without cleaning up.
func withParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
