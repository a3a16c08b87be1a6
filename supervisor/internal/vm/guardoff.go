//go:build guardoff

package vm

import (
	"syscall"

	"quoll/internal/spawn"
)

// guardOffLeakSupervisorEnd keeps a copy of a child's end of its link to the supervisor. See package mutate.
func guardOffLeakSupervisorEnd(files []spawn.File) []spawn.File {
	for _, file := range files {
		if file.Name == "supervisor" {
			_, _ = syscall.Dup(int(file.Fd())) // If this fails, so does the guard's test.
		}
	}
	return files
}
