// Package cgroup limits and measures a sandbox's processes, with either version
// of Linux's control groups. Of Sluice it may import only packages sandboxes
// and remote.
package cgroup
