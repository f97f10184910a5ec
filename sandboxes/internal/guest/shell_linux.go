package guest

import (
	"bufio"
	_ "embed" // the shell's set-up
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

//go:embed hooks/shell.bash
var shellSetup string

// stopSignal makes a shell abandon its turn. SIGINT would not do: bash carries on after a child that outlived it.
const stopSignal = unix.Signal(64)

// A shell is a bash that runs one turn after another.
//
// Its standard input is a socket, on which it takes the agent's commands and answers with exit statuses.
// A turn's code is a file, and runs with the pipes of a [turnFolder]. So nothing marks the end of a turn in its
// output, and no program inherits the socket or can open it through /proc.
type shell struct {
	*process
	agent *agent
	// answers is fed until released is closed.
	answers  chan answer
	released chan struct{}
	// asked counts the questions, status is the last turn's, and env holds its variables.
	asked, status int
	env           []string
}

// An answer is the exit status that a shell had when it came to a question.
type answer struct{ question, status int }

func (a *agent) startShell(j *job) (resident, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	null, nullErr := openSpecial(unix.AT_FDCWD, os.DevNull, unix.O_WRONLY, unix.S_IFCHR)
	defer closeAll(ends[1], null)
	s := &shell{process: &process{}, agent: a, answers: make(chan answer), released: make(chan struct{})}
	s.stdin, err = newPollFile(ends[0])
	if err = errors.Join(err, nullErr); err != nil {
		s.close()
		return nil, err
	}
	args := slices.Concat(j.Command, strings.Fields("--norc --noprofile --noediting +o history +H +m -i"))
	if err := a.start(s.process, command{dir: j.dir, args: args, env: a.env, fds: []int{ends[1], null, null}}); err != nil {
		return nil, err
	}
	go s.listen()
	s.say(shellSetup)
	return s, nil
}

func (s *shell) first() *process { return s.process }
func (s *shell) waiting() bool   { return true }
func (s *shell) reseed()         { s.say("RANDOM=$SRANDOM\n") }

func (s *shell) release() {
	close(s.released)
	s.close()
}

func (s *shell) listen() {
	for lines := bufio.NewScanner(s.stdin); lines.Scan(); {
		var got answer
		if _, err := fmt.Sscan(lines.Text(), &got.question, &got.status); err != nil {
			continue
		}
		select {
		case s.answers <- got:
		case <-s.released:
			return
		}
	}
}

func (s *shell) say(lines string) {
	_, _ = io.WriteString(s.stdin, lines) // its death is noticed elsewhere
}

// question returns a line that the shell answers once it has done all before it.
func (s *shell) question() string {
	s.asked++
	return fmt.Sprintf("\\__sluice_report %d\n", s.asked)
}

func (s *shell) run(j *job, begin func()) error {
	if s.asked == 0 && !s.settle(j.op.Interrupted()) { // A signal would cut its set-up short.
		j.result.Code = s.awaitExit(0)
		return nil
	}
	pipes, err := s.agent.newTurnFolder(j.HasStdin, true)
	if err != nil {
		return err
	}
	defer pipes.remove()
	err = errors.Join(pipes.write("main.sh", j.code), pipes.write("turn", s.script(j, pipes)))
	if err != nil {
		closePipes(pipes.stdout, pipes.stderr)
		return err
	}

	// A signal that finds the shell reading makes it drop the line, so the question follows each one again.
	question := s.question()
	var signaled, endedBy atomic.Int32
	j.setControls(func(sig unix.Signal) {
		signaled.Add(1)
		if slices.Contains([]unix.Signal{unix.SIGHUP, unix.SIGQUIT, unix.SIGKILL, unix.SIGTERM}, sig) {
			endedBy.Store(int32(sig))
			j.signalTurn(s.process, stopSignal, sig)
		} else {
			j.signalTurn(s.process, sig, sig)
		}
		time.AfterFunc(askDelay, func() { s.say(question) })
	}, nil)
	s.say("\\builtin . " + pipes.path + "/turn\n" + question)
	begin()
	pipes.connect(j)
	stopped := s.await(j, question)
	j.setControls(nil, nil)

	if sig := endedBy.Load(); sig != 0 {
		j.result.Code = 128 + int(sig)
	}
	if stopped || signaled.Load() > 0 {
		// No signal may be left over for the next turn.
		tooLate := make(chan struct{})
		defer time.AfterFunc(j.Cell.Patience, func() { close(tooLate) }).Stop()
		if !s.settle(tooLate) {
			s.awaitExit(0)
		}
	}
	if stopped {
		j.scope.kill()
	}
	s.status = j.result.Code
	pipes.drain(j)
	return nil
}

// script returns the commands that give the shell a turn's variables and folder, and run its code.
func (s *shell) script(j *job, pipes *turnFolder) []byte {
	var script []byte
	line := func(format string, args ...any) { script = fmt.Appendf(script, format+"\n", args...) }
	for _, pair := range changeEnv(s.agent.env, s.env, j.Env) {
		if strings.Contains(pair, "=") {
			line(`\builtin export -- %s`, quote(pair))
		} else {
			line(`\builtin unset -v -- %s`, quote(pair))
		}
	}
	s.env = j.Env
	if j.Dir != "" {
		line(`\builtin cd -- %s 2>|%s/err || \builtin return 126`, quote(j.Dir), pipes.path)
	}
	input := "</dev/null"
	if pipes.stdin != nil {
		line(`\__sluice_open_input %s/in`, pipes.path)
		input = `<&"$__sluice_input" {__sluice_input}<&-`
	}
	line(`\__sluice_resume_errexit %s || \builtin return`, pipes.path)
	line(`\__sluice_return %d && :`, s.status&0xff)
	words := []string{`\builtin .`, pipes.path + "/main.sh"}
	for _, arg := range j.Args {
		words = append(words, quote(arg))
	}
	line(`%s %s >|%[3]s/out 2>|%[3]s/err`, strings.Join(words, " "), input, pipes.path)
	return script
}

// await sets the turn's exit status once it has one, and reports whether it cut the turn short.
func (s *shell) await(j *job, question string) (stopped bool) {
	interrupted, exceeded := j.op.Interrupted(), j.watched.exceeded
	var nudge, giveUp <-chan time.Time
	for {
		select {
		case got := <-s.answers:
			if got.question == s.asked {
				j.result.Code = got.status
				return stopped
			}
			continue
		case <-s.done:
			j.result.Code = s.code
			return stopped
		case <-giveUp:
			s.signal(unix.SIGKILL)
			continue
		case <-interrupted:
			interrupted, giveUp = nil, time.After(j.Cell.Patience)
		case <-exceeded:
			exceeded, giveUp = nil, time.After(j.Cell.Patience)
		case <-nudge:
			s.signal(unix.SIGINT) // for a shell that is waiting to open a pipe
			go s.say(question)
		}
		// The signal goes first, or the turn would carry on when its child died.
		s.signal(stopSignal)
		j.scope.kill()
		stopped, nudge = true, time.After(nudgeInterval)
	}
}

// settle waits until the shell is ready for a turn, and reports whether it came to that.
func (s *shell) settle(giveUp <-chan struct{}) bool {
	question := s.question()
	again := time.NewTicker(askDelay)
	defer again.Stop()
	go s.say(question)
	for {
		select {
		case got := <-s.answers:
			if got.question == s.asked {
				return true
			}
		case <-again.C:
			go s.say(question)
		case <-s.done:
			return false
		case <-giveUp:
			return false
		}
	}
}
