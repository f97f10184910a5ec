// Package cgroup limits and measures a sandbox's processes, with either version
// of Linux's control groups. It imports nothing else of Sluice but package
// sandboxes and its agent client.
package cgroup
