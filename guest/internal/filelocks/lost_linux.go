package sharefs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"quoll/schemas/files"
)

// The host's locks end with fsd. To take them again would hide that another may have had them meanwhile, and a lock
// can stand for any file. So until the guest gives up such a lock, whoever has its file open can change nothing on the
// host, and nor can that process's descendants.

// heldLocks are the tables that have locks on the host, each with the epoch of the fsd that took them.
type heldLocks struct {
	mu     sync.Mutex
	epochs map[*lockTable]uint32
}

func (h *heldLocks) set(table *lockTable, held bool, epoch uint32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !held {
		delete(h.epochs, table)
		return
	}
	if h.epochs == nil {
		h.epochs = map[*lockTable]uint32{}
	}
	h.epochs[table] = epoch
}

// lostLocks returns the files whose locks have ended with an fsd.
func (c *client) lostLocks() (lost []*node) {
	current := c.epoch()
	c.held.mu.Lock()
	defer c.held.mu.Unlock()
	for table, epoch := range c.held.epochs {
		if epoch != current {
			lost = append(lost, table.node)
		}
	}
	return lost
}

// checkLocksOf fails if a thread may believe that it has a lock which is lost. It is called as a request is
// filled in, and so again if that is repeated with another fsd.
func (c *client) checkLocksOf(thread uint32) error {
	var inodes []uint64
	for _, n := range c.lostLocks() {
		inodes = append(inodes, n.StableAttr().Ino)
	}
	if len(inodes) == 0 {
		return nil
	}
	for pid := uint64(thread); pid > 1; pid = procNumber(fmt.Sprintf("/proc/%d/status", pid), "PPid") {
		// Unlike stat, to read these makes no request of a share.
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid)) // The pattern is sound.
		for _, info := range descriptors {
			if slices.Contains(inodes, procNumber(info, "ino")) {
				return syscall.EIO
			}
		}
	}
	return nil
}

// changing adds that check to a request.
func (n *node) changing(ctx context.Context, fill func(files.Request, uint32) error) func(files.Request, uint32) error {
	return func(r files.Request, epoch uint32) error {
		if err := n.share.host.checkLocksOf(callerOf(ctx)); err != nil {
			return err
		}
		return fill(r, epoch)
	}
}

// procNumber returns a field of a file in /proc, or zero if its process or descriptor has gone.
func procNumber(path, field string) uint64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	number, _ := strconv.ParseUint(value, 10, 64)
	return number
}
