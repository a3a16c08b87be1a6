package vhostnet

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// A layout is how the hypervisor describes a piece of the guest's RAM.
type layout struct {
	// Guest is where the guest sees it, and User where the hypervisor does. Offset is in its file.
	Guest, Size, User, Offset uint64
}

type region struct {
	layout
	mapping []byte // from the page in which it starts
}

// memory is the guest's RAM.
type memory []region

// mapMemory leaves the files open.
func mapMemory(layouts []layout, files []int, most uint64) (m memory, err error) {
	defer func() {
		if err != nil {
			m.unmap()
			m = nil
		}
	}()
	for i, l := range layouts {
		var file syscall.Stat_t
		if err := syscall.Fstat(files[i], &file); err != nil {
			return m, err
		} else if length := uint64(file.Size); l.Size == 0 || l.Size > most || l.Size > length || l.Offset > length-l.Size {
			return m, errors.New("a region is larger than its file, or than the guest's memory")
		} else if l.Guest+l.Size < l.Guest || l.User+l.Size < l.User {
			return m, errors.New("a region wraps round")
		}
		lead := l.Offset % uint64(os.Getpagesize())
		mapping, err := syscall.Mmap(files[i], int64(l.Offset-lead), int(lead+l.Size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
		if err != nil {
			return m, fmt.Errorf("mapping the guest's memory: %w", err)
		}
		m, most = append(m, region{l, mapping}), most-l.Size
	}
	return m, nil
}

func (m memory) unmap() {
	for _, r := range m {
		_ = syscall.Munmap(r.mapping) // It is a mapping of ours.
	}
}

// from returns the rest of the region that holds an address, or nil.
func (m memory) from(address uint64, start func(layout) uint64) []byte {
	for _, r := range m {
		if offset := address - start(r.layout); address >= start(r.layout) && offset < r.Size {
			return r.mapping[uint64(len(r.mapping))-r.Size+offset:]
		}
	}
	return nil
}

func byGuest(l layout) uint64 { return l.Guest }
func byUser(l layout) uint64  { return l.User }
