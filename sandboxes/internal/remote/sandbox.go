// Package remote is the host's side of the agent: it turns one byte stream into
// a sandbox, so that a back end only has to start, stop and measure something.
//
// All that arrives on the stream is hostile. Sizes are bounded, paths are
// checked, and no error holds text that the agent sent after the handshake.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A Machine is something that has been started with the agent inside.
type Machine struct {
	// Stream leads to the agent. Closing it must end blocked reads and writes.
	Stream io.ReadWriteCloser
	Setup  wire.Setup
	// Stop destroys the machine. It is called once, after Stream is closed.
	Stop func() error
	// Measure, if set, is polled during a run, even once the stream has ended.
	Measure func() Usage
	// Resize, if set, changes the memory and CPU limits of an unused machine.
	Resize func(sandboxes.Limits) error
	// Pace, if set, changes the machine's share of CPUs. It is for a machine that
	// would otherwise use some while it has nothing to do.
	Pace func(cpus float64) error
	// Weigh, if set, changes the machine's weight among those that compete for CPUs.
	Weigh func(weight float64) error
	// DiskUse, if set, measures the machine's files on the host's disk.
	DiskUse func() (sandboxes.DiskUse, bool)
	// Explain, if set, says why the machine did not start. It is called after Stop.
	Explain func() string
	// Checkpoint, if set, writes the machine's state, and leaves it running.
	Checkpoint func(context.Context, io.Writer) error
	// Grace is how long the agent may take to obey a kill. Zero means 10 seconds.
	Grace time.Duration
}

// Usage is counted from the machine's start. A zero leaves it to the agent.
type Usage struct {
	CPUTime         time.Duration
	PeakMemoryBytes int64
	OOMKills        int
}

// A Sandbox is a [sandboxes.Standby] on a [Machine].
type Sandbox struct {
	machine  Machine
	template sandboxes.Template
	session  *mux.Session
	limits   sandboxes.Limits
	stop     func() error

	mu      sync.Mutex
	egress  func(net.Conn)
	onClose func()

	// dials holds a token for each connection to a port, and dialing is held for
	// reading to open one.
	dials   chan struct{}
	dialing sync.RWMutex

	rest     rest
	commands commands

	measuring sync.Mutex
	stopped   bool
}

var _ interface {
	sandboxes.Standby
	sandboxes.Session
	sandboxes.Dialer
	sandboxes.Meter
	sandboxes.Saver
	sandboxes.TreeSaver
	sandboxes.Rester
	sandboxes.Weigher
	sandboxes.Checkpointer
	sandboxes.RootExporter
	sandboxes.DiskUser
} = (*Sandbox)(nil)

// handshakeTimeout is how long an agent may take to answer for the first time, after a boot or a resume.
const handshakeTimeout = 2 * time.Minute

var errSilent = fmt.Errorf("%w: the agent did not answer within %s", sandboxes.ErrUnavailable, handshakeTimeout)

// Connect has the agent set the sandbox up. On error the machine has been stopped.
func Connect(ctx context.Context, m Machine, spec sandboxes.Spec, template sandboxes.Template) (*Sandbox, error) {
	return connect(ctx, m, spec, template, func(s *Sandbox) error { return s.hello(ctx, spec.Language) })
}

func connect(
	ctx context.Context, m Machine, spec sandboxes.Spec, template sandboxes.Template, greet func(*Sandbox) error,
) (*Sandbox, error) {
	m.Setup.Sudo, m.Setup.Login = spec.Root, spec.Login
	if wire.Home(spec.Login) == wire.HomeDir {
		m.Setup.Login = ""
	}
	if m.Setup.Mounts == nil {
		m.Setup.Mounts = Mounts(spec)
	}
	m.Grace = cmp.Or(m.Grace, 10*time.Second)
	s := &Sandbox{machine: m, template: template, limits: spec.Limits, egress: spec.Egress, dials: make(chan struct{}, wire.MaxDials)}
	s.session = mux.New(m.Stream, mux.Host, s.accept)
	s.stop = sync.OnceValue(s.destroy)

	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errSilent)
	defer cancel()
	// An agent that has not come up cannot be asked to stop.
	detach := context.AfterFunc(ctx, s.session.Close)
	err := greet(s)
	if !detach() {
		err = context.Cause(ctx)
	}
	if err == nil {
		return s, nil
	}
	stopErr := s.Close()
	if errors.Is(err, sandboxes.ErrLost) {
		why := "the agent did not answer"
		if m.Explain != nil {
			why = cmp.Or(strings.TrimSpace(m.Explain()), why)
		}
		err = fmt.Errorf("%w: %s", sandboxes.ErrUnavailable, why)
	}
	return nil, errors.Join(err, stopErr)
}

func (s *Sandbox) hello(ctx context.Context, language string) error {
	hello := wire.Hello{Version: wire.Version, Setup: s.machine.Setup, Env: environment(s.template, s.machine.Setup.Login)}
	if language != "" {
		l, err := s.language(language)
		if err != nil {
			return err
		}
		hello.Need = l.Run[0]
	}
	return s.call(ctx, wire.Encode(wire.KindHello, hello), func(r *reply) error {
		result, err := r.result()
		switch {
		case err != nil || result.Fault == 0:
			return err
		case result.Fault == wire.FaultMissingProgram:
			lack := fmt.Sprintf("template %q does not have", s.template.Name)
			if s.template.Name == sandboxes.HostTemplate {
				lack = "is not installed under /usr on the worker"
			}
			return fmt.Errorf("%w: language %s needs %s, which %s", sandboxes.ErrUnsupported, language, hello.Need, lack)
		}
		// No program has run, so these are still the agent's own words.
		return fmt.Errorf("%w: %.500q", sandboxes.ErrUnavailable, result.Detail)
	})
}

// Warm implements [sandboxes.Standby].
func (s *Sandbox) Warm(ctx context.Context, language string) error {
	l, err := s.language(language)
	if err != nil {
		return err
	}
	return s.call(ctx, wire.Encode(wire.KindWarm, wire.Warm{Args: l.Run}), (*reply).success)
}

// WarmKernel implements [sandboxes.KernelStandby].
func (s *Sandbox) WarmKernel(ctx context.Context, language string) error {
	l, err := s.language(language)
	if err != nil || kernelFor(l, false) != wire.Python {
		return err
	}
	return s.call(ctx, wire.Encode(wire.KindWarm, wire.Warm{Args: l.Run[:len(l.Run)-1], Kernel: true}), (*reply).success)
}

// Assign implements [sandboxes.Standby].
func (s *Sandbox) Assign(limits sandboxes.Limits, egress func(net.Conn)) error {
	if err := CheckLimits(limits); err != nil {
		return err
	}
	if err := s.session.Err(); err != nil {
		return lost(err)
	}
	if limits != s.limits {
		resized := s.limits
		resized.MemoryMB, resized.CPUs = limits.MemoryMB, limits.CPUs
		if limits != resized || s.machine.Resize == nil {
			return fmt.Errorf("%w: changing these limits after the start", sandboxes.ErrUnsupported)
		}
		if err := s.machine.Resize(limits); err != nil {
			s.session.Close() // its limits are now unknown
			return lost(err)
		}
		s.limits = limits
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.egress = egress
	return nil
}

// Close implements [sandboxes.Sandbox].
func (s *Sandbox) Close() error { return s.stop() }

func (s *Sandbox) destroy() error {
	s.unthrottle() // for good
	s.session.Close()
	s.measuring.Lock()
	s.stopped = true
	s.measuring.Unlock()
	err := s.machine.Stop()

	s.mu.Lock()
	onClose := s.onClose
	s.mu.Unlock()
	if onClose != nil {
		onClose()
	}
	return err
}

// CPUTime implements [sandboxes.Meter].
func (s *Sandbox) CPUTime() time.Duration { return s.measure().CPUTime }

// DiskUse implements [sandboxes.DiskUser].
func (s *Sandbox) DiskUse() (sandboxes.DiskUse, bool) {
	s.measuring.Lock()
	defer s.measuring.Unlock()
	if s.stopped || s.machine.DiskUse == nil {
		return sandboxes.DiskUse{}, false
	}
	return s.machine.DiskUse()
}

// Weigh implements [sandboxes.Weigher].
func (s *Sandbox) Weigh(weight float64) error {
	if s.machine.Weigh == nil {
		return nil
	}
	return s.machine.Weigh(min(max(weight, 0.01), 1))
}

func (s *Sandbox) measure() Usage {
	s.measuring.Lock()
	defer s.measuring.Unlock()
	if s.stopped || s.machine.Measure == nil {
		return Usage{}
	}
	return s.machine.Measure()
}

func (s *Sandbox) language(name string) (sandboxes.Language, error) {
	l, ok := s.template.Language(name)
	if !ok || len(l.Run) == 0 {
		return l, fmt.Errorf("%w: template %q has no language %q", sandboxes.ErrUnsupported, s.template.Name, name)
	}
	return l, nil
}

func (s *Sandbox) accept(stream *mux.Stream) {
	s.mu.Lock()
	egress := s.egress
	s.mu.Unlock()
	if egress == nil {
		stream.Close()
		return
	}
	egress(conn{stream})
}

// A conn is a connection that a program made to the proxy port.
type conn struct{ *mux.Stream }

func (conn) LocalAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: wire.ProxyPort}
}
func (conn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
