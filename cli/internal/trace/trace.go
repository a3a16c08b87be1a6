// Package trace prints, as a command ends, when each phase of a start did, if QUOLL_TRACE is set. The phases of the
// VM's own processes come from its log, where they and the guest can say what they like.
package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"quoll/cli/internal/report"
)

// Variable switches the trace on if it is not empty.
const Variable = "QUOLL_TRACE"

var (
	isOn  = os.Getenv(Variable) != ""
	began = time.Now()
)

type phase struct {
	end           time.Time
	process, name string
}

var (
	mu     sync.Mutex
	marks  []phase
	vmLogs []*os.File
)

// Mark says that a phase of this command has just ended.
func Mark(name string) {
	if !isOn {
		return
	}
	mu.Lock()
	defer mu.Unlock()
	marks = append(marks, phase{end: time.Now(), process: "quoll", name: name})
}

// Follow adds the phases that a VM's log gets from now on, even if the VM is removed.
func Follow(path string) {
	if !isOn {
		return
	}
	log, err := os.Open(path)
	if err != nil {
		return // Its phases are then missing.
	}
	_, _ = log.Seek(0, io.SeekEnd) // Otherwise those of earlier starts are printed too.
	mu.Lock()
	defer mu.Unlock()
	vmLogs = append(vmLogs, log)
}

// Print prints all the phases, in order.
func Print() {
	mu.Lock()
	defer mu.Unlock()
	phases := slices.Clone(marks)
	for _, log := range vmLogs {
		phases = append(phases, read(log)...)
	}
	slices.SortStableFunc(phases, func(a, b phase) int { return a.end.Compare(b.end) })
	for _, p := range phases {
		milliseconds := float64(p.end.Sub(began)) / float64(time.Millisecond)
		report.Say(fmt.Sprintf("trace: %8.1f ms  %s: %s", milliseconds, p.process, p.name))
	}
}

// A logLine is the supervisor's own, or has one of a child's as its entry.
type logLine struct {
	Time             time.Time
	Message, Process string
	Entry            struct {
		Message, Name string

		// Age is how many microseconds ago a phase of the guest's ended.
		Age *int64
	}
}

// read takes a log, whose size the supervisor bounds.
func read(log io.Reader) []phase {
	var phases []phase
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var line logLine
		if json.Unmarshal(lines.Bytes(), &line) != nil {
			continue
		}
		found := phase{end: line.Time, process: line.Process, name: cmp.Or(line.Entry.Name, line.Message)}
		if line.Entry.Age != nil {
			found.process = "guest"
			found.end = found.end.Add(-time.Duration(*line.Entry.Age) * time.Microsecond)
		}
		if line.Message == "started" || line.Message == "ready" || line.Entry.Message == "phase" {
			phases = append(phases, found)
		}
	}
	return phases
}
