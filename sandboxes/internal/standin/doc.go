// Package standin is what the stand-ins for providers are built from: instances
// that really run commands, each in namespaces and a cgroup of its own with no
// network, and a loopback server that can be made to fail.
//
// It is for tests alone, and needs root, nsenter and a cgroup.
package standin
