package vhostnet

import (
	"sync/atomic"
	"unsafe"
)

// misalignment returns how far into a word some memory starts.
func misalignment(memory []byte) uintptr { return uintptr(unsafe.Pointer(&memory[0])) % 4 }

// word returns the aligned word in which some mapped memory starts. A mapping is whole pages,
// so it has all of that word.
func word(memory []byte) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Add(unsafe.Pointer(&memory[0]), -int(misalignment(memory))))
}

// load16 reads a little-endian index atomically, and so before whatever it announces. It must be at an even address.
func load16(memory []byte) uint16 { return uint16(word(memory).Load() >> (8 * misalignment(memory))) }
