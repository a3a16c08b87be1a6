package filelocks

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"quoll/guest/internal/fsdclient"
)

// The host's locks end with fsd. Taking them again would hide that another may have had them meanwhile, and a lock
// can stand for any file. So until the guest gives up such a lost lock, whoever has its file open can change nothing
// on the host, and nor can that process's descendants.

// A Registry knows the locks that the host holds, in all the shares, and so which of them are lost.
type Registry struct {
	client *fsdclient.Client

	mu     sync.Mutex
	epochs map[*table]uint32 // that of the fsd that took each table's locks
}

// NewRegistry returns a Registry with no locks.
func NewRegistry(client *fsdclient.Client) *Registry {
	return &Registry{client: client, epochs: map[*table]uint32{}}
}

func (r *Registry) update(t *table) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.host.carrier == nil {
		delete(r.epochs, t)
	} else {
		r.epochs[t] = t.host.epoch
	}
}

func (r *Registry) filesWithLostLocks() []File {
	current := r.client.Epoch()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.epochs) == 0 {
		return nil // Each change comes here, and even a loop over nothing is slow under emulation.
	}
	var lost []File
	for t, epoch := range r.epochs {
		if epoch != current {
			lost = append(lost, t.file)
		}
	}
	return lost
}

// HasLostLock reports whether a lock on the file has ended with an fsd, and the guest has not yet given it up.
func (r *Registry) HasLostLock(file File) bool { return slices.Contains(r.filesWithLostLocks(), file) }

// CheckThread fails if a thread may believe that it has a lock which is lost. It must be called as a request for a
// change is filled in, and so again if that is repeated with another fsd.
func (r *Registry) CheckThread(thread uint32) error {
	var inodes []uint64
	for _, file := range r.filesWithLostLocks() {
		inodes = append(inodes, file.InodeNumber())
	}
	if len(inodes) == 0 {
		return nil
	}
	for pid := uint64(thread); pid > 1; pid = procNumber(fmt.Sprintf("/proc/%d/status", pid), "PPid") {
		// Unlike a stat of the descriptors, reading these makes no request of a share.
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid)) // The pattern is sound.
		for _, info := range descriptors {
			if slices.Contains(inodes, procNumber(info, "ino")) {
				return syscall.EIO
			}
		}
	}
	return nil
}

// procNumber returns a field of a file in /proc, or zero if its process or descriptor has gone.
func procNumber(path, field string) uint64 {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0
	}
	_, rest, _ := strings.Cut(string(text), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	number, _ := strconv.ParseUint(value, 10, 64) // It is zero if the field is missing.
	return number
}
