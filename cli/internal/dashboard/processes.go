package dashboard

import (
	"bytes"
	"os"
	"strconv"
	"syscall"
	"time"

	"quoll/cli/internal/procfs"
	"quoll/schemas/control"
)

// ticksPerSecond is the unit of the times in /proc, on every architecture that Quoll runs on.
const ticksPerSecond = 100

// A processMeter measures the processes of one VM. Where there is no /proc, as on macOS, it finds nothing.
type processMeter struct {
	// ticks has the CPU time of each process when it was last measured, or -1.
	ticks      map[int32]int64
	measuredAt time.Time

	// hasLost says that a process which could be measured has gone.
	hasLost bool
}

func (m *processMeter) follow(processes []control.Process) {
	ticks := map[int32]int64{}
	for _, process := range processes {
		known, isKnown := m.ticks[process.Pid]
		if !isKnown {
			known = -1
		}
		ticks[process.Pid] = known
	}
	m.ticks = ticks
	m.hasLost = false
}

// measure returns the CPU that the processes have used since the last call, and the memory that they hold.
func (m *processMeter) measure() (cpuPercent float64, memoryBytes int64) {
	elapsed := time.Since(m.measuredAt)
	m.measuredAt = time.Now()
	var used int64
	for pid, before := range m.ticks {
		ticks, pages, exists := readStat(pid)
		if !exists {
			m.hasLost = m.hasLost || before >= 0
			continue
		}
		if before >= 0 {
			used += max(0, ticks-before)
		}
		m.ticks[pid] = ticks
		memoryBytes += pages * int64(os.Getpagesize())
	}
	return 100 * float64(used) / ticksPerSecond / elapsed.Seconds(), memoryBytes
}

// readStat makes three system calls, where package os would make more than twice as many. It is called for every
// process of every VM, each time.
func readStat(pid int32) (ticks, residentPages int64, exists bool) {
	fd, err := syscall.Open(procfs.Of(pid).Path("stat"), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0, 0, false
	}
	defer syscall.Close(fd)
	var buffer [1024]byte
	n, err := syscall.Read(fd, buffer[:])
	if err != nil {
		return 0, 0, false
	}
	// These count from the field after the name, which a process chooses itself and which may hold anything.
	const userTime, systemTime, resident = 11, 12, 21
	fields := bytes.Fields(buffer[bytes.LastIndexByte(buffer[:n], ')')+1 : n])
	if len(fields) <= resident {
		return 0, 0, false
	}
	number := func(index int) int64 {
		value, _ := strconv.ParseInt(string(fields[index]), 10, 64) // The kernel writes a number there.
		return value
	}
	return number(userTime) + number(systemTime), number(resident), true
}
