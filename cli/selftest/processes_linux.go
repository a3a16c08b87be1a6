package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

// A process is one that is alive.
type process struct {
	pid  int
	name string
}

func (p process) String() string { return fmt.Sprintf("%s (pid %d)", p.name, p.pid) }

func readProc(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // It may have ended.
	return string(data)
}

// field returns a number of a status file, or 0.
func field(status, name string) (number int) {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	_, _ = fmt.Sscan(rest, &number)
	return number
}

// descendants leaves out zombies.
func descendants(of int) (found []process) {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			parent := field(readProc(pid, "status"), "PPid")
			children[parent] = append(children[parent], pid)
		}
	}
	for queue := children[of]; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		if program, _, _ := strings.Cut(readProc(queue[0], "cmdline"), "\x00"); program != "" {
			found = append(found, process{queue[0], filepath.Base(program)})
		}
	}
	return found
}

// descriptors counts them even for a process that is not dumpable, from Linux 6.2 on. It is 0 if they cannot be seen.
func descriptors(pid int) int {
	folder := fmt.Sprintf("/proc/%d/fd", pid)
	if info, err := os.Stat(folder); err == nil && info.Size() > 0 {
		return int(info.Size())
	}
	entries, _ := os.ReadDir(folder)
	return len(entries)
}

// memoryHolds reports, for each text, whether it is in what a process can write.
func memoryHolds(pid int, texts ...string) ([]bool, error) {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	holds := make([]bool, len(texts))
	for line := range strings.Lines(readProc(pid, "maps")) {
		var start, end int64
		var access string
		if _, _ = fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); strings.HasPrefix(access, "rw-") {
			search(io.NewSectionReader(memory, start, end-start), texts, holds)
		}
	}
	return holds, nil
}

// search sets found for each text that it comes on before the first error.
func search(r io.Reader, texts []string, found []bool) {
	const overlap = 256
	buffer := make([]byte, 1<<20)
	for err := error(nil); err == nil; copy(buffer, buffer[len(buffer)-overlap:]) {
		var n int
		n, err = io.ReadFull(r, buffer[overlap:])
		for i, text := range texts {
			found[i] = found[i] || bytes.Contains(buffer[:overlap+n], []byte(text))
		}
	}
}

func fileHolds(path, text string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	found := []bool{false}
	search(file, []string{text}, found)
	return found[0], nil
}

// A gauge watches the supervisor and the four daemons of each attacker in turn.
type gauge struct {
	mu sync.Mutex
	// peak has the most that each program has held, in KiB, whenever that was.
	peak    map[string]int
	samples int
}

// sample takes the kernel's own high-water marks, so it misses no moment. A guest's RAM that vmmd maps is not vmmd's.
func (g *gauge) sample(owner int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.samples++
	for _, p := range descendants(owner) {
		if role := strings.TrimPrefix(p.name, "quoll-"); role != plan.Hypervisor && slices.Contains(spawn.Roles, role) {
			status := readProc(p.pid, "status")
			most := field(status, "VmHWM")
			if field(status, "RssShmem") > 0 {
				most = field(status, "RssAnon") + field(status, "RssFile")
			}
			g.peak[role] = max(g.peak[role], most)
		}
	}
}

// mebibytes returns the sum of the peaks, and its parts.
func (g *gauge) mebibytes() (total int, parts string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var list []string
	for _, role := range slices.Sorted(maps.Keys(g.peak)) {
		total, list = total+g.peak[role], append(list, fmt.Sprint(role, " ", g.peak[role]>>10))
	}
	return total >> 10, strings.Join(list, ", ")
}
