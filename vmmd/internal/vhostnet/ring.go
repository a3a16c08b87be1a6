package vhostnet

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
)

const (
	// maxRing is the most entries that a hypervisor gives a NIC's queue. It bounds the work for one frame too.
	maxRing        = 1024
	descriptorSize = 16
	// A descriptor's flags. Any other, as for an indirect table, was never offered.
	chained, deviceWrites = 1, 2
	// noInterrupt is the flag of the available ring.
	noInterrupt = 1
)

var le = binary.LittleEndian

// A ring is a split virtqueue. Each chain is finished before the next is looked at, so the used
// ring's index says where to go on. The base that a hypervisor sends does not: after a reconnection
// Cloud Hypervisor's skips every buffer that the guest has already posted.
type ring struct {
	size                   uint32
	table, available, used uint64 // as the hypervisor sees them
	kick, call             *os.File
	enabled                bool

	next    uint16
	resumed bool // next has been read from the used ring
}

func (r *ring) running(features uint64) bool {
	return r.kick != nil && (r.enabled || features&protocolFeatures == 0)
}

func (r *ring) stop() {
	_ = r.kick.Close()
	r.kick, r.resumed = nil, false
}

// A view is a ring's parts, found in the memory as it is now.
type view struct{ table, available, used []byte }

func (r *ring) view(m memory) (view, error) {
	v, size := view{m.from(r.table, byUser), m.from(r.available, byUser), m.from(r.used, byUser)}, int(r.size)
	if size == 0 || len(v.table) < descriptorSize*size || len(v.available) < 4+2*size || len(v.used) < 4+8*size {
		return v, errors.New("the ring lies outside the guest's memory")
	} else if misalignment(v.available)%2 != 0 || misalignment(v.used) != 0 {
		return v, errors.New("the ring is not aligned")
	}
	if !r.resumed {
		r.next, r.resumed = load16(v.used[2:]), true
	}
	return v, nil
}

// use passes each piece of the next chain to visit, if there is a chain, and then hands it back with what written returns.
func (r *ring) use(m memory, flags uint16, visit func(piece []byte), written func() int) (used bool, _ error) {
	v, err := r.view(m)
	if err != nil {
		return false, err
	}
	if waiting := load16(v.available[2:]) - r.next; waiting == 0 {
		return false, nil
	} else if uint32(waiting) > r.size {
		return false, errors.New("it has more chains than entries")
	}
	slot := int(uint32(r.next) % r.size)
	head := load16(v.available[4+2*slot:])
	for index, count := head, uint32(0); ; count++ {
		if uint32(index) >= r.size || count == r.size {
			return false, errors.New("a chain leaves its table, or loops")
		}
		// The guest can change the original between a check and a use.
		d := [descriptorSize]byte(v.table[int(index)*descriptorSize:])
		if le.Uint16(d[12:])&^chained != flags {
			return false, errors.New("a descriptor has the wrong flags")
		}
		for address, left := le.Uint64(d[:]), uint64(le.Uint32(d[8:])); left > 0; {
			piece := m.from(address, byGuest)
			if piece = piece[:min(uint64(len(piece)), left)]; len(piece) == 0 {
				return false, errors.New("a descriptor points outside the guest's memory")
			}
			visit(piece)
			address, left = address+uint64(len(piece)), left-uint64(len(piece))
		}
		if index = le.Uint16(d[14:]); le.Uint16(d[12:])&chained == 0 {
			break
		}
	}
	le.PutUint64(v.used[4+8*slot:], uint64(head)|uint64(written())<<32)
	r.next++
	word(v.used).Store(uint32(r.next) << 16)
	if load16(v.available)&noInterrupt == 0 {
		r.signal()
	}
	return true, nil
}

// signal never waits, whatever the hypervisor has passed off as an eventfd.
func (r *ring) signal() {
	if raw, err := r.call.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = syscall.Write(int(fd), le.AppendUint64(nil, 1)) }) // If it is full, the guest will wake.
	}
}

// take copies the guest's next packet into buffer. One that does not fit is empty.
func (r *ring) take(m memory, buffer []byte) (packet []byte, used bool, err error) {
	size := 0
	used, err = r.use(m, 0, func(piece []byte) {
		copy(buffer[min(size, len(buffer)):], piece)
		size += len(piece)
	}, func() int { return 0 })
	if !used || size > len(buffer) {
		size = 0
	}
	return buffer[:size], used, err
}

// give copies a packet into the guest's next chain. If that is too short, the guest gets it back empty.
func (r *ring) give(m memory, packet []byte) (used bool, _ error) {
	size := 0
	return r.use(m, deviceWrites, func(piece []byte) { size += copy(piece, packet[size:]) }, func() int {
		if size < len(packet) {
			return 0
		}
		return size
	})
}
