// Package sudo is the sudo of a sandbox that has root.
//
//	sudo ─▶ socket ─▶ agent, which starts ─▶ monitor ─▶ command
//
// No program can gain a privilege by itself, so sudo hands its arguments and its standard streams to a monitor that
// is root already. It then stands in for the command: it passes signals on, and ends as the command does.
//
// It is part of sluice-agent, so it must not import net or os/user.
package sudo
