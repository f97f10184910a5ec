package guest

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A resident is an interpreter that lasts from turn to turn: a kernel or a shell.
type resident interface {
	// first is its own process.
	first() *process
	// run has it run a job's code, and returns once all that the job wrote has been passed on.
	// It calls begin when the job can be signaled.
	run(j *job, begin func()) error
	// waiting reports that it does nothing until its next turn.
	waiting() bool
	// reseed keeps the copies of a checkpoint from drawing the same numbers.
	reseed()
	// release closes what the agent holds of it, once it has ended.
	release()
}

// A seat is the place of one resident, with the line of turns that want it. The agent's mu guards it.
type seat struct {
	// resident is nil until one has started.
	resident resident
	// last is the end of the line, or nil if there is none.
	last *ticket
	// restarted says that the resident was ended on request, which is no loss to report.
	restarted bool
}

// A seatName is the kind of a resident and its name.
type seatName struct{ kind, name string }

// A ticket is a place in a line.
type ticket struct {
	// placed is closed once pid is set, to the resident's or to zero.
	placed chan struct{}
	pid    int
	// done is closed when this turn and all before it have ended.
	done chan struct{}
}

// runResident runs a job in its kernel or shell, once the turns before it there have ended.
func (a *agent) runResident(j *job, start func(*job) (resident, error)) error {
	name := seatName{j.Cell.Kernel, j.Cell.Name}
	mine := &ticket{placed: make(chan struct{}), done: make(chan struct{})}
	s, ahead := a.joinLine(name, mine)
	if j.Cell.Restart {
		a.evict(s) // This does not wait, since the turn that is running may be the reason for it.
	}
	served := ahead == nil || j.waitInLine(mine, ahead)
	if !served {
		go func() {
			<-ahead.done
			a.leaveLine(s, mine)
		}()
		return nil
	}
	defer a.leaveLine(s, mine)
	if j.Cell.Restart && ahead != nil {
		a.evict(s) // A turn that was waiting may have started another.
	}

	r, err := a.occupant(s, j, start)
	if ahead == nil {
		if err == nil {
			mine.pid = r.first().pid
		}
		close(mine.placed)
	}
	if err != nil {
		return j.notStarted(err)
	}
	p := r.first()
	j.scope = scope{family: p.family, session: p.session, resident: p.pid, earlier: programs()}
	before := a.children.usageOf(p.family, j.scope.earlier)
	err = r.run(j, func() { a.begin(j, p.pid) })
	j.setControls(nil, nil)
	j.result.CPUNanos = max(a.usage(j).cpuNanos-before.cpuNanos, 0)
	if j.Count {
		j.result.PeakBytes = field(slurp(procFile(p.pid, "status")), "VmHWM:") << 10
	}
	if p.ended() {
		j.result.StateLost = true
		a.mu.Lock()
		defer a.mu.Unlock()
		a.vacate(s)
	}
	return err
}

// joinLine returns the seat, and the ticket that is ahead, if any.
func (a *agent) joinLine(name seatName, mine *ticket) (*seat, *ticket) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.seats[name]
	if s == nil {
		s = &seat{}
		a.seats[name] = s
	}
	ahead := s.last
	s.last = mine
	return s, ahead
}

// evict kills the seat's resident, and all that it started.
func (a *agent) evict(s *seat) {
	a.mu.Lock()
	old := s.resident
	s.restarted = old != nil
	a.mu.Unlock()
	if old != nil {
		p := old.first()
		p.signal(unix.SIGKILL)
		scope{family: p.family, session: p.session}.kill()
		<-p.done
	}
}

func (a *agent) leaveLine(s *seat, mine *ticket) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.last == mine {
		s.last = nil
	}
	close(mine.done)
}

// waitInLine reports whether the job's time has come. A signal that would end a program ends the wait.
func (j *job) waitInLine(mine, ahead *ticket) bool {
	<-ahead.placed
	mine.pid = ahead.pid
	close(mine.placed)
	fatal := make(chan unix.Signal, 1)
	harmless := []unix.Signal{unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}
	j.setControls(func(sig unix.Signal) {
		if len(fatal) == 0 && !slices.Contains(harmless, sig) {
			fatal <- sig
		}
	}, nil)
	if !j.Cell.Restart { // whose process is yet to start
		j.announce(mine.pid)
	}
	select {
	case <-ahead.done:
		return true
	case <-j.op.Interrupted():
	case sig := <-fatal:
		j.result.Code = 128 + int(sig)
	}
	return false
}

// occupant returns the seat's resident, which it starts if need be.
func (a *agent) occupant(s *seat, j *job, start func(*job) (resident, error)) (resident, error) {
	a.mu.Lock()
	if s.resident != nil && s.resident.first().ended() {
		j.result.StateLost = j.result.StateLost || !s.restarted
		a.vacate(s)
	}
	r := s.resident
	a.mu.Unlock()
	j.result.Warm = r != nil
	if r != nil {
		return r, nil
	}
	r, err := start(j)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.resident = r
	return r, nil
}

// vacate forgets a resident that has ended. It is called with mu held.
func (a *agent) vacate(s *seat) {
	s.resident.release()
	a.children.closeAccount(s.resident.first().family)
	s.resident, s.restarted = nil, false
}

// reapResidents forgets the kernels and shells that have ended between turns, and says so in the result.
func (a *agent) reapResidents(result *wire.Result) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, s := range a.seats {
		if s.last != nil {
			continue // The turns in its line report it.
		}
		if s.resident != nil && s.resident.first().ended() {
			result.StateLost = result.StateLost || !s.restarted
			a.vacate(s)
		}
		if s.resident == nil {
			delete(a.seats, name)
		}
	}
}

// idle reports that nothing runs but residents that only wait for their next turn.
func (a *agent) idle() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.jobs) > 0 {
		return false
	}
	busy := programs()
	for _, s := range a.seats {
		if r := s.resident; r != nil && r.waiting() {
			busy = slices.DeleteFunc(busy, func(pid int) bool { return pid == r.first().pid })
		}
	}
	return len(busy) == 0
}

// signalTurn signals the resident that runs the job, and the processes that the job has started. Its process
// group would hold those of earlier turns too.
func (j *job) signalTurn(p *process, forResident, sig unix.Signal) {
	members := j.scope.members()
	p.signal(forResident)
	for _, pid := range members {
		_ = unix.Kill(pid, sig) // it may just have ended
	}
}

// awaitExit returns the status of a resident that has stopped answering. One that is exiting keeps its own.
func (p *process) awaitExit(patience time.Duration) int {
	select {
	case <-p.done:
	case <-time.After(patience):
		p.signal(unix.SIGKILL)
		<-p.done
	}
	return p.code
}

// changeEnv returns what a resident has to set for a turn, and as bare names what it has to unset. The last
// turn's variables go back to what they were, unless this one sets them too.
func changeEnv(base, last, next []string) []string {
	var undo []string
	for _, pair := range last {
		name, _, _ := strings.Cut(pair, "=")
		if i := slices.IndexFunc(base, func(p string) bool { return strings.HasPrefix(p, name+"=") }); i >= 0 {
			name = base[i]
		}
		undo = append(undo, name)
	}
	return wire.MergeEnv(undo, next)
}
