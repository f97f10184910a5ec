# Sets up a named shell: see shell_linux.go. It is interactive, because only then does an interrupt unwind
# every loop and function, and leave the shell as it was.
unset HISTFILE MAILCHECK
set -o errtrace
__sluice_errexit='' __sluice_status='' __sluice_input=''

# Abandons the turn.
__sluice_stop() {
	__sluice_suspend_errexit
	\builtin trap - INT
	\builtin kill -INT $$
}

# Under "set -e" a failure ends the turn, and not the shell.
__sluice_failed() {
	if [[ -o errexit && $BASHPID == "$$" ]]; then
		__sluice_status=$1
		__sluice_stop
		\builtin exit "$1"
	fi
}

__sluice_suspend_errexit() {
	if [[ -o errexit ]]; then
		\builtin set +e
		__sluice_errexit=on
	fi
}

# A syntax error would end a shell that has "set -e" from an earlier turn.
__sluice_resume_errexit() {
	[[ $__sluice_errexit ]] || \builtin return 0
	"$BASH" -O extglob -n "$1/main.sh" </dev/null 2>|"$1/err" || \builtin return
	__sluice_errexit=''
	\builtin set -e
}

# Opening a pipe waits for a writer, and this one may have lost its own already.
__sluice_open_input() {
	\builtin local writer
	\command exec {writer}<>"$1" {__sluice_input}<"$1"
	\command exec {writer}>&-
}

__sluice_return() { \builtin return "$1"; }

__sluice_report() {
	\builtin echo "$1 ${__sluice_status:-$?}" >&0
	__sluice_suspend_errexit
	[[ -z $__sluice_input ]] || \command exec {__sluice_input}<&-
	__sluice_status='' __sluice_input=''
}

readonly -f __sluice_{stop,failed,suspend_errexit,resume_errexit,open_input,return,report}
trap '{ __sluice_failed "$?"; } 2>/dev/null' ERR
trap '{ __sluice_stop; } 2>/dev/null' 64
