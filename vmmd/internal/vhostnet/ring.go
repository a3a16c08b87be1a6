package vhostnet

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
)

// maxRing is the most entries that a hypervisor gives a NIC's queue. It bounds the work for one frame too.
const maxRing = 1024

// The layout of a split virtqueue. The available ring and the used ring each start with 16 bits of flags and a 16-bit
// index, which their entries follow.
const (
	descriptorSize     = 16
	indexOffset        = 2
	entriesOffset      = 4
	availableEntrySize = 2
	usedEntrySize      = 8
)

// A descriptor's flags. Any other, as for an indirect table, was never offered.
const (
	chained      = 1
	deviceWrites = 2
)

// noInterrupt is the flag of the available ring.
const noInterrupt = 1

var le = binary.LittleEndian

// A descriptor names a buffer in the guest's memory.
type descriptor struct {
	Address     uint64
	Length      uint32
	Flags, Next uint16
}

// readDescriptor returns a copy, since the guest can change the original between a check and a use.
func readDescriptor(table []byte, index uint16) descriptor {
	raw := [descriptorSize]byte(table[int(index)*descriptorSize:])
	return descriptor{
		Address: le.Uint64(raw[0:]),
		Length:  le.Uint32(raw[8:]),
		Flags:   le.Uint16(raw[12:]),
		Next:    le.Uint16(raw[14:]),
	}
}

// A ring is a split virtqueue. Each chain is finished before the next is looked at, so the used
// ring's index says where to go on. The base that a hypervisor sends does not: after a reconnection
// Cloud Hypervisor's skips every buffer that the guest has already posted.
type ring struct {
	size                   uint32
	table, available, used uint64 // addresses, as the hypervisor sees them
	kick, call             *os.File
	enabled                bool

	next     uint16
	haveNext bool // next has been read from the used ring
	hasNews  bool // a chain has been used since announce
}

func (r *ring) running(features uint64) bool {
	return r.kick != nil && (r.enabled || features&protocolFeatures == 0)
}

func (r *ring) stop() {
	_ = r.kick.Close() // It may be nil.
	r.kick = nil
	r.haveNext = false
}

// A view is a ring's parts, found in the memory as it is now.
type view struct{ table, available, used []byte }

// view checks where the ring lies. The first view after a change also finds where to go on.
func (r *ring) view(m memory) (view, error) {
	v := view{table: m.atUser(r.table), available: m.atUser(r.available), used: m.atUser(r.used)}
	size := int(r.size)
	fits := len(v.table) >= descriptorSize*size &&
		len(v.available) >= entriesOffset+availableEntrySize*size &&
		len(v.used) >= entriesOffset+usedEntrySize*size
	if size == 0 || !fits {
		return view{}, errors.New("the ring lies outside the guest's memory")
	}
	if misalignment(v.available)%2 != 0 || misalignment(v.used) != 0 {
		return view{}, errors.New("the ring is not aligned")
	}
	if !r.haveNext {
		r.next = load16(v.used[indexOffset:])
		r.haveNext = true
	}
	return v, nil
}

// useChain passes each piece of the next chain to visit, if there is a chain. It then hands the chain back to the
// guest, with the length that written returns. Each of the chain's descriptors must have the flags given.
func (r *ring) useChain(m memory, flags uint16, visit func(piece []byte), written func() int) (used bool, _ error) {
	v, err := r.view(m)
	if err != nil {
		return false, err
	}
	waiting := load16(v.available[indexOffset:]) - r.next
	if waiting == 0 {
		return false, nil
	}
	if uint32(waiting) > r.size {
		return false, errors.New("it has more chains than entries")
	}
	slot := int(uint32(r.next) % r.size)
	head := load16(v.available[entriesOffset+availableEntrySize*slot:])
	if err := r.walkChain(m, v.table, head, flags, visit); err != nil {
		return false, err
	}

	le.PutUint64(v.used[entriesOffset+usedEntrySize*slot:], uint64(head)|uint64(written())<<32)
	r.next++
	word(v.used).Store(uint32(r.next) << 16) // This sets no flag, and publishes the index.
	r.hasNews = true
	return true, nil
}

// announce interrupts the guest for the chains that have been used, unless it has asked for none.
func (r *ring) announce(m memory) {
	v, err := r.view(m)
	if r.hasNews && err == nil && load16(v.available)&noInterrupt == 0 {
		r.interrupt()
	}
	r.hasNews = false
}

func (r *ring) walkChain(m memory, table []byte, index, flags uint16, visit func(piece []byte)) error {
	for count := uint32(0); ; count++ {
		if uint32(index) >= r.size || count == r.size {
			return errors.New("a chain leaves its table, or loops")
		}
		d := readDescriptor(table, index)
		if d.Flags&^chained != flags {
			return errors.New("a descriptor has the wrong flags")
		}
		if err := d.eachPiece(m, visit); err != nil {
			return err
		}
		if d.Flags&chained == 0 {
			return nil
		}
		index = d.Next
	}
}

// eachPiece visits the descriptor's buffer, in a piece for each region that it lies in.
func (d descriptor) eachPiece(m memory, visit func(piece []byte)) error {
	address := d.Address
	left := uint64(d.Length)
	for left > 0 {
		rest := m.atGuest(address)
		size := min(uint64(len(rest)), left)
		if size == 0 {
			return errors.New("a descriptor points outside the guest's memory")
		}
		visit(rest[:size])
		address += size
		left -= size
	}
	return nil
}

// interrupt never waits, whatever the hypervisor has passed off as an eventfd.
func (r *ring) interrupt() {
	raw, err := r.call.SyscallConn()
	if err != nil {
		return // The hypervisor has given none.
	}
	_ = raw.Control(func(fd uintptr) {
		_, _ = syscall.Write(int(fd), le.AppendUint64(nil, 1)) // If the eventfd is full, the guest will wake anyway.
	})
}

// take copies the guest's next packet into buffer. One that does not fit is returned empty.
func (r *ring) take(m memory, buffer []byte) (packet []byte, used bool, _ error) {
	size := 0
	copyIn := func(piece []byte) {
		copy(buffer[min(size, len(buffer)):], piece)
		size += len(piece)
	}
	used, err := r.useChain(m, 0, copyIn, func() int { return 0 })
	if !used || size > len(buffer) {
		return nil, used, err
	}
	return buffer[:size], true, nil
}

// give copies a packet into the guest's next chain. If that is too short, the guest gets it back empty.
func (r *ring) give(m memory, packet []byte) (used bool, _ error) {
	size := 0
	copyOut := func(piece []byte) { size += copy(piece, packet[size:]) }
	return r.useChain(m, deviceWrites, copyOut, func() int {
		if size < len(packet) {
			return 0
		}
		return size
	})
}
