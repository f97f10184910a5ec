package guest

import (
	"runtime"
	"sync"
)

// asParent runs do on the one thread that starts every program. Each of the
// agent's threads has a Landlock domain of its own, which its children inherit,
// and a process's memory map can be read only from within its domain.
func asParent(do func()) {
	done := make(chan struct{})
	parentThread() <- func() {
		defer close(done)
		do()
	}
	<-done
}

var parentThread = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for do := range work {
			do()
		}
	}()
	return work
})
