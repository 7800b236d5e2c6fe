package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

const releaseInterval = 20 * time.Second

// tuneRuntime suits Go to a process that waits far more than it computes, and of which a seed runs hundreds.
func tuneRuntime() {
	// More threads only cost memory, and CPU to wake them.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	runtime.MemProfileRate = 0 // no profile is served
	// Left alone, Go keeps room for twice the live heap, however slowly that fills.
	go func() {
		for range time.Tick(releaseInterval) {
			debug.FreeOSMemory()
		}
	}()
}
