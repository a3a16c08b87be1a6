// Package procfs reads what /proc shows of a process. It changes nothing and sends no signal.
package procfs

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"quoll/internal/readfile"
)

// A Process is its folder in /proc.
type Process string

// Of returns a process by pid.
func Of(pid int32) Process { return Process("/proc/" + strconv.Itoa(int(pid))) }

// All lists the processes under a /proc.
func All(proc string) []Process {
	folders, _ := filepath.Glob(filepath.Join(proc, "[0-9]*"))
	processes := make([]Process, len(folders))
	for i, folder := range folders {
		processes[i] = Process(folder)
	}
	return processes
}

// Path returns one of the process's files.
func (p Process) Path(name string) string { return filepath.Join(string(p), name) }

// Read returns one of the process's files, or "" if it cannot be read.
func (p Process) Read(name string) string {
	data, _ := readfile.Regular(p.Path(name), readfile.MaxSystem)
	return string(data)
}

// Args returns its command line. The first is "" if it has none.
func (p Process) Args() []string { return strings.Split(p.Read("cmdline"), "\x00") }

// A Status is the text of a status file.
type Status string

// Field returns the first word of a field, or "".
func (s Status) Field(name string) string {
	_, rest, _ := strings.Cut("\n"+string(s), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	word, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
	return word
}

// Status returns that of the main thread.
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
	targets := map[int]string{}
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		if target, err := os.Readlink(p.Path("fd/" + entry.Name())); err == nil {
			targets[number] = strings.TrimSuffix(target, " (deleted)")
		} else if !os.IsNotExist(err) {
			return nil, err
		}
	}
	return targets, err
}

// A Mount is a line of mountinfo, which anyone may read.
type Mount struct {
	Device, Root, Point string
	Writable            bool
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Mounts lists those under the process's root.
func (p Process) Mounts() (mounts []Mount) {
	for line := range strings.Lines(p.Read("mountinfo")) {
		if f := strings.Fields(line); len(f) > 5 {
			mounts = append(mounts, Mount{f[2], f[3], unescape.Replace(f[4]), strings.HasPrefix(f[5], "rw")})
		}
	}
	return mounts
}
