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

// A region is a piece of the guest's RAM that we have mapped.
type region struct {
	layout
	mapping []byte // from the start of the page in which the region starts
}

// memory is the guest's RAM.
type memory []region

// mapMemory maps a region from each file, up to maxSize bytes in all. It leaves the files open.
func mapMemory(layouts []layout, files []int, maxSize uint64) (memory, error) {
	var m memory
	for i, l := range layouts {
		mapped, err := mapRegion(l, files[i], maxSize)
		if err != nil {
			m.unmap()
			return nil, err
		}
		m = append(m, mapped)
		maxSize -= l.Size
	}
	return m, nil
}

func mapRegion(l layout, fd int, maxSize uint64) (region, error) {
	var stat syscall.Stat_t
	if err := syscall.Fstat(fd, &stat); err != nil {
		return region{}, err
	}
	fileSize := uint64(stat.Size)
	if l.Size == 0 || l.Size > maxSize || l.Size > fileSize || l.Offset > fileSize-l.Size {
		return region{}, errors.New("a region is larger than its file, or than the guest's memory")
	}
	if l.Guest+l.Size < l.Guest || l.User+l.Size < l.User {
		return region{}, errors.New("a region wraps round")
	}
	const readWrite = syscall.PROT_READ | syscall.PROT_WRITE
	intoPage := l.Offset % uint64(os.Getpagesize())
	mapping, err := syscall.Mmap(fd, int64(l.Offset-intoPage), int(intoPage+l.Size), readWrite, syscall.MAP_SHARED)
	if err != nil {
		return region{}, fmt.Errorf("mapping the guest's memory: %w", err)
	}
	return region{layout: l, mapping: mapping}, nil
}

func (m memory) unmap() {
	for _, r := range m {
		_ = syscall.Munmap(r.mapping) // This cannot fail for a mapping that we have made.
	}
}

// atGuest returns the rest of the region that holds an address of the guest's, or nil.
func (m memory) atGuest(address uint64) []byte {
	return m.at(address, func(l layout) uint64 { return l.Guest })
}

// atUser returns the rest of the region that holds an address of the hypervisor's, or nil.
func (m memory) atUser(address uint64) []byte {
	return m.at(address, func(l layout) uint64 { return l.User })
}

func (m memory) at(address uint64, startOf func(layout) uint64) []byte {
	for _, r := range m {
		start := startOf(r.layout)
		if address >= start && address-start < r.Size {
			intoPage := uint64(len(r.mapping)) - r.Size
			return r.mapping[intoPage+(address-start):]
		}
	}
	return nil
}
