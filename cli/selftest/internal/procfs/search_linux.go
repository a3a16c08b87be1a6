package procfs

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
)

// SearchMemory returns the set of those texts that are in a process's writable memory.
func SearchMemory(pid int, texts ...string) (map[string]bool, error) {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	found := map[string]bool{}
	for line := range strings.Lines(Read(pid, "maps")) {
		var start, end int64
		var access string
		_, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access)
		if err == nil && strings.HasPrefix(access, "rw-") {
			search(io.NewSectionReader(memory, start, end-start), texts, found)
		}
	}
	return found, nil
}

// FileContains reports whether a text is in a file, which may be as large as a disk.
func FileContains(path, text string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	found := map[string]bool{}
	search(file, []string{text}, found)
	return found[text], nil
}

// search adds to found each text that it reads before the first error.
func search(r io.Reader, texts []string, found map[string]bool) {
	// Each block starts with the end of the last, so that a text that spans two reads is found.
	const overlap = 256
	buffer := make([]byte, 1<<20)
	for {
		n, err := io.ReadFull(r, buffer[overlap:])
		for _, text := range texts {
			if !found[text] && bytes.Contains(buffer[:overlap+n], []byte(text)) {
				found[text] = true
			}
		}
		if err != nil {
			return
		}
		copy(buffer, buffer[len(buffer)-overlap:])
	}
}
