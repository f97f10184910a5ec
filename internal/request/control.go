package request

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/internal/suggest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// MaxInput bounds the content of one call of `input`.
const MaxInput = 256 << 10

// signals are in the order of their numbers on Linux, from 1.
var signals = strings.Fields(`SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
	SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS`)

// Signal returns the full name and the number of a signal that is given as "SIGINT", "int" or "2".
func Signal(given string) (name string, number int, err error) {
	name = "SIG" + strings.TrimPrefix(strings.ToUpper(given), "SIG")
	if number, err = strconv.Atoi(given); err != nil {
		number = slices.Index(signals, name) + 1
	}
	if number < 1 || number > len(signals) {
		return "", 0, fmt.Errorf("signal: there is no %s: %s", suggest.Quote(given), suggest.Hint(name, signals))
	}
	return signals[number-1], number, nil
}

// Input returns the bytes of a call of `input`.
func Input(r *sluicev1.InputRequest) []byte { return append([]byte(r.GetText()), r.GetBase64()...) }

// CheckInput checks a call of `input`.
func CheckInput(r *sluicev1.InputRequest) error {
	return cmp.Or(CheckName("id", r.Id), size("the input of one call", len(r.GetText())+len(r.GetBase64()), MaxInput))
}
