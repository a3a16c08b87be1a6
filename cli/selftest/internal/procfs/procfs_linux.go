// Package procfs inspects the host's processes through /proc. A process may end at any moment, so what cannot be read
// counts as empty.
package procfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Process is a process that was alive when it was listed.
type Process struct {
	PID  int
	Name string
}

func (p Process) String() string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

// Read returns a file from a process's directory in /proc.
func Read(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // The process may have ended.
	return string(data)
}

// StatusField returns a number from the text of a status file.
func StatusField(status, name string) int {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	number := 0
	_, _ = fmt.Sscan(rest, &number) // A missing field counts as 0.
	return number
}

// Descendants lists a process's children, their children and so on, without zombies.
func Descendants(pid int) []Process {
	children := childrenByParent()
	var found []Process
	queue := children[pid]
	for len(queue) > 0 {
		next := queue[0]
		queue = append(queue[1:], children[next]...)
		if program, _, _ := strings.Cut(Read(next, "cmdline"), "\x00"); program != "" {
			found = append(found, Process{PID: next, Name: filepath.Base(program)})
		}
	}
	return found
}

func childrenByParent() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc") // It returns the entries that it could read.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			parent := StatusField(Read(pid, "status"), "PPid")
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

// CountDescriptors returns how many descriptors a process has open, or 0 if they cannot be seen. From Linux 6.2 on, it
// works even for a process that is not dumpable.
func CountDescriptors(pid int) int {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	if info, err := os.Stat(dir); err == nil && info.Size() > 0 {
		return int(info.Size())
	}
	entries, _ := os.ReadDir(dir)
	return len(entries)
}
