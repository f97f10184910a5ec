package guest

import "syscall"

// keepFromForks spares a mapping the page faults that follow each fork. The local
// back end forks the whole process for every sandbox.
func keepFromForks(mapped []byte) { _ = syscall.Madvise(mapped, syscall.MADV_DONTFORK) }
