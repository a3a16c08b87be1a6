// Package procfs reads what /proc shows of a process. It changes nothing and sends no signal.
// A process chooses its own arguments, and may end at any time, so what cannot be read is empty.
package procfs

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"quoll/internal/readfile"
)

// Process is the path of a process's directory in /proc.
type Process string

// Of returns the process with a pid.
func Of(pid int32) Process { return Process("/proc/" + strconv.Itoa(int(pid))) }

// All lists the processes in a directory that is laid out as /proc is.
func All(proc string) []Process {
	dirs, _ := filepath.Glob(filepath.Join(proc, "[0-9]*")) // The pattern is well formed.
	processes := make([]Process, len(dirs))
	for i, dir := range dirs {
		processes[i] = Process(dir)
	}
	return processes
}

// Path returns the path of one of the process's files.
func (p Process) Path(name string) string { return filepath.Join(string(p), name) }

// Read returns the text of one of the process's files, or "" if it cannot be read.
func (p Process) Read(name string) string {
	data, _ := readfile.Regular(p.Path(name), readfile.MaxSystem)
	return string(data)
}

// Args returns its command line. The first is "" if it has none.
func (p Process) Args() []string { return strings.Split(p.Read("cmdline"), "\x00") }

// Status is the text of a process's or a thread's status file.
type Status string

// Field returns the first word of a field, or "".
func (s Status) Field(name string) string {
	_, rest, _ := strings.Cut("\n"+string(s), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	word, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
	return word
}

// HasSeccompFilter reports whether the thread is in seccomp's filter mode.
func (s Status) HasSeccompFilter() bool { return s.Field("Seccomp") == "2" }

// HardLimit returns the hard value of the rlimit that /proc calls "Max NAME", or "" if that is not shown.
func (p Process) HardLimit(name string) string {
	for line := range strings.Lines(p.Read("limits")) {
		values, found := strings.CutPrefix(line, "Max "+name+" ")
		if softAndHard := strings.Fields(values); found && len(softAndHard) >= 2 {
			return softAndHard[1]
		}
	}
	return ""
}

// Status returns the status of the main thread.
func (p Process) Status() Status { return Status(p.Read("status")) }

// Threads returns the status of each thread that lasts long enough to be read.
func (p Process) Threads() (threads []Status) {
	for _, thread := range All(p.Path("task")) {
		if status := thread.Status(); status != "" {
			threads = append(threads, status)
		}
	}
	return threads
}

// Descriptors maps each open descriptor to what it refers to.
func (p Process) Descriptors() (map[int]string, error) {
	entries, err := os.ReadDir(p.Path("fd"))
	if err != nil {
		return nil, err
	}
	targets := map[int]string{}
	for _, entry := range entries {
		target, err := os.Readlink(p.Path("fd/" + entry.Name()))
		if errors.Is(err, os.ErrNotExist) {
			continue // It has been closed meanwhile.
		}
		if err != nil {
			return nil, err
		}
		number, _ := strconv.Atoi(entry.Name()) // Every name there is a number.
		targets[number] = strings.TrimSuffix(target, " (deleted)")
	}
	return targets, nil
}

// Mount is a line of mountinfo, which anyone may read. Root is the directory on Device that is mounted at Point.
type Mount struct {
	Device, Root, Point string
	Writable            bool
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Mounts lists the mounts under the process's root.
func (p Process) Mounts() (mounts []Mount) {
	for line := range strings.Lines(p.Read("mountinfo")) {
		fields := strings.Fields(line)
		if len(fields) < 6 {
			continue
		}
		mounts = append(mounts, Mount{
			Device:   fields[2],
			Root:     fields[3],
			Point:    mountEscapes.Replace(fields[4]),
			Writable: strings.HasPrefix(fields[5], "rw"),
		})
	}
	return mounts
}
