// Package microvm is the agent's life as a virtual machine's init, up to the
// point where it serves the host, and the greeting that the host sends it.
//
// The agent uses this package, so it must not import net.
//
// The host sends the time and entropy, although KVM has devices for both. That works the same for a boot
// and a resume, on any kernel, and init acts on it before any program exists.
package microvm

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"time"
)

const (
	// Mode is the agent's argument when it is init.
	Mode = "vsock"
	// Port is the vsock port that init listens on.
	Port = 1024
	// ModulesDir is the initial RAM disk's folder of kernel modules, which load
	// in order of name.
	ModulesDir = "modules"
)

// ack is what init sends when it accepts a connection, and again when it has
// acted on a greeting.
const ack = '\x06'

// A greeting makes a machine that may be one of many copies of a snapshot its own.
// A zero one dismisses the connection.
type greeting struct {
	UnixNanos int64
	Seed      [64]byte
}

// AwaitInit returns once init has accepted a connection.
func AwaitInit(conn io.Reader) error {
	var got [1]byte
	if _, err := io.ReadFull(conn, got[:]); err != nil {
		return err
	}
	if got[0] != ack {
		return fmt.Errorf("init sent byte %#x", got[0])
	}
	return nil
}

// Greet gives init the time and fresh entropy. When it returns, the connection
// is the agent's stream.
func Greet(conn io.ReadWriter) error {
	g := greeting{UnixNanos: time.Now().UnixNano()}
	rand.Read(g.Seed[:])
	if err := binary.Write(conn, binary.LittleEndian, &g); err != nil {
		return err
	}
	return AwaitInit(conn)
}

// Dismiss has init hang up and wait again, unused and fit for a snapshot.
func Dismiss(conn io.ReadWriter) error {
	if err := binary.Write(conn, binary.LittleEndian, &greeting{}); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, conn)
	return err
}
