//go:build !linux

package cputime

import "time"

type threadClock struct{}

func thisThread() threadClock { return threadClock{} }

func (threadClock) read() (time.Duration, bool) { return 0, false }
