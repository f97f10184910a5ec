package cputime

import (
	"time"

	"golang.org/x/sys/unix"
)

// A threadClock is the id of the clock that counts one thread's CPU time.
type threadClock int32

// thisThread makes the id as pthread_getcpuclockid does, so that other threads can read the clock.
func thisThread() threadClock {
	const perThread, scheduled = 4, 2
	return threadClock(^unix.Gettid()<<3 | perThread | scheduled)
}

func (c threadClock) read() (time.Duration, bool) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(c), &now)
	return time.Duration(now.Nano()), err == nil
}
