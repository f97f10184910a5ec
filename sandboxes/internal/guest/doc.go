// Package guest is the agent: the first process of a sandbox, which runs
// commands, moves files and relays proxy connections for the host.
//
// It must stay static even when cgo is on, so neither it nor anything that it
// imports may import net or os/user.
package guest
