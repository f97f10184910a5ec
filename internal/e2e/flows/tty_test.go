package flows_test

import "testing"

func TestATerminalIntoTheSandbox(t *testing.T) {
	t.Parallel()
	term := openTerminal(t)
	term.press(`\nbash-.*\$$`, "sluice shell --tty --backend local", "Enter")
	term.press(`\n200 100\nbash-.*\$$`, "stty size", "Enter")
	term.press(`\nwaiting$`, `bash -c 'trap "stty size" WINCH; echo waiting; while :; do sleep 0.01; done'`, "Enter")
	term.tmux("resize-window", "-x", "90", "-y", "150")
	term.await(`\n150 90$`)
	term.press(`\nbash-.*\$$`, "C-c")

	// The program may take the whole screen, but not the clipboard. Leaving it gives the screen back.
	term.tmux("set-option", "-s", "set-clipboard", "on")
	term.press(`\Aall mine$`, `printf '\e]52;c;eA==\a\e[?1049h\e[Hall mine\n'; sleep 9999`, "Enter")
	term.press(`(?s)200 100.*canceled.*\n\$$`, "Enter", "~", ".")
	if copied := term.tmux("list-buffers"); copied != "" {
		t.Errorf("the program set the clipboard: %s", copied)
	}
	term.press(`\n130 +icanon\n\$$`, `echo $? $(stty -a | grep -o ' -*icanon')`, "Enter")
}
