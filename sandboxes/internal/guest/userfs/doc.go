// Package userfs is the agent's side of file operations. It works on any path with a program's rights, and no more.
//
// Two things see to that. The thread that makes the calls takes a program's identity first. And the kernel never
// follows a link for it: each is read as text, so that none leads into the agent's own descriptors or memory.
package userfs
