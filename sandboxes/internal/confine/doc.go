// Package confine turns the agent's surroundings into a sandbox: mounts, limits,
// and for the local back end the root, Landlock and seccomp too.
//
// The agent uses this package, so it must not import net or use cgo.
package confine
