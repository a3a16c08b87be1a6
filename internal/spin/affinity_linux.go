package spin

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// StayOnOneCPU confines all of the process's threads to the first CPU. It is for a server under an emulator that runs
// the CPUs in turns, where more would gain nothing. The runtime's own threads would otherwise wake on the client's CPU,
// and each such switch of address space empties the emulator's caches.
//
// It ignores its errors, since the server is only slower without it.
func StayOnOneCPU() {
	var first unix.CPUSet
	first.Set(0)
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.SchedSetaffinity(id, &first)
		}
	}
}
