// Package exit lets a command choose the process's exit status.
package exit

import "strconv"

// Status is an error that ends the process with that status and no message.
// A command returns it when it has already said all there is to say.
type Status int

func (s Status) Error() string { return "exit status " + strconv.Itoa(int(s)) }
