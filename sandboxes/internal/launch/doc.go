// Package launch is what the local and gvisor back ends share. Each runs a
// sandbox as one child process, in a cgroup if there is one, with the agent on
// its standard input and output; they differ only in the command.
package launch
