package link

import "strconv"

// Mode is the agent's first argument when it is to relay a channel.
const Mode = "relay"

const endedLine = "!ended"

// Command returns what a provider runs to open a channel. The first such
// command in an instance starts the sandbox, with its files in dir. If spool is
// not empty, input comes from the files that [Spooled] names.
func Command(agent, dir, spool string) []string {
	// Any other status is a signal, after which a new relay may do better.
	const script = `exec 2>&1; [ -x "$0" ] || chmod +x "$0"; "$0" "$@"; case $? in 1|2|126|127) echo '` + endedLine + `';; esac`
	return []string{"sh", "-c", script, agent, Mode, dir, spool}
}

// Spooled names the nth file of input, counted from zero.
func Spooled(spool string, n int) string { return spool + "-" + strconv.Itoa(n) }

// SpoolEnd ends each file of input, which may be seen before it is whole.
const SpoolEnd = "\n.\n"

// WithRoot asks for a sandbox that has root, when it is among the folders that the host first asks for.
const WithRoot = "+root"

// A Greeting is the first record from an instance. All that follows is the agent's.
type Greeting struct {
	// Problem says why there is no agent.
	Problem string `json:",omitempty"`
	// Root and Binds are the file system that the agent is to enter.
	Root  string
	Binds []string
	// Privileged reports that the agent starts as the instance's root.
	Privileged bool
	// OverlayOptions are those that its kernel needs for a writable root.
	OverlayOptions string `json:",omitempty"`
	// Watch is the way to measure memory that its kernel allows.
	Watch string
	// Path is the image's own PATH.
	Path     string
	MemoryMB int
}
