// Package vhostnet is a vhost-user back end for a NIC with no features. It moves plain frames between
// the guest's rings and netd's wire. It trusts neither the guest, which can change its memory
// at any moment, nor the hypervisor, which describes that memory.
package vhostnet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/nicwire"
	"quoll/internal/logs"
)

// Features is MAC, VERSION_1, and vhost-user's own PROTOCOL_FEATURES, which the guest never sees.
const Features uint64 = 1<<5 | 1<<32 | protocolFeatures

const (
	protocolFeatures = 1 << 30
	// headerSize is that of the virtio-net header before each frame. Nothing in the guest's headers is read.
	headerSize = 12
	// bufferCountOffset is where that header says how many buffers a received frame takes.
	bufferCountOffset = 10
	// maxFrame has room for an Ethernet header and a VLAN tag. A longer frame is dropped.
	maxFrame = guestnet.MTU + 18
	// maxBatch frames fit in one message to netd, so none is sent while the lock is held.
	maxBatch = 16
)

// The two queues, named as the guest sees them.
const (
	receiving = iota
	transmitting
)

// A Backend is one NIC. It keeps nothing that the guest's memory does not also hold, so it and the
// hypervisor can each be replaced under a running guest.
type Backend struct {
	nic       *nicwire.Wire
	maxMemory uint64

	mu       sync.Mutex
	changed  *sync.Cond // signalled when a ring has been kicked or changed
	features uint64
	memory   memory
	rings    [2]ring
}

// New returns a back end that no hypervisor has set up yet.
// It takes the socket of a nicwire, and how much RAM the guest has.
func New(nic io.ReadWriter, memoryBytes uint64) *Backend {
	const firmware = 16 << 20
	b := &Backend{nic: nicwire.New(nic), maxMemory: memoryBytes + firmware}
	b.changed = sync.NewCond(&b.mu)
	return b
}

// Pump moves frames until the wire fails.
func (b *Backend) Pump() error {
	failed := make(chan error, 2)
	go func() { failed <- b.transmit() }()
	go func() { failed <- b.receive() }()
	return <-failed
}

// A ringStep uses the next chain of a ring, and reports whether there was one.
type ringStep func(*ring, memory) (used bool, _ error)

// awaitChain waits until step has used a chain of a queue, or has found its ring broken. For a ring that is not
// running, it waits only if waitIfStopped is set.
func (b *Backend) awaitChain(queue int, waitIfStopped bool, step ringStep) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := &b.rings[queue]
	for {
		if r.running(b.features) {
			used, err := recoverFault(func() (bool, error) { return step(r, b.memory) })
			if err != nil {
				const text = "the guest has broken one of its NIC's rings, which stays stopped until it is set up again"
				logs.Stderr.Warn(text, logs.Err(err))
				r.stop()
				return
			}
			if used {
				return
			}
		} else if !waitIfStopped {
			return
		}
		b.changed.Wait()
	}
}

// recoverFault turns a memory fault into an error. Whoever holds the RAM's file can cause one, by shortening it.
func recoverFault(step func() (bool, error)) (used bool, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch fault := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			used = false
			err = errors.New("its memory has gone")
		default:
			panic(fault)
		}
	}()
	return step()
}

// transmit sends netd all the frames that the guest has ready together, up to maxBatch.
func (b *Backend) transmit() error {
	buffer := make([]byte, headerSize+maxFrame)
	batch := b.nic.NewBatch()
	for {
		b.awaitChain(transmitting, true, func(r *ring, m memory) (usedAny bool, _ error) {
			defer r.announce(m)
			for range maxBatch {
				frame, used, err := r.take(m, buffer)
				if !used || err != nil {
					return usedAny, err
				}
				usedAny = true
				if len(frame) > headerSize {
					copy(batch.Add(len(frame)-headerSize), frame[headerSize:])
				}
			}
			return true, nil
		})
		if err := batch.Flush(); err != nil {
			return fmt.Errorf("writing to netd: %w", err)
		}
	}
}

// receive waits for the guest to make room, and so holds netd back instead of losing frames. It interrupts the guest
// once for the frames that came together.
func (b *Backend) receive() error {
	buffer := make([]byte, headerSize+maxFrame)
	buffer[bufferCountOffset] = 1
	for {
		size, err := b.nic.Read(buffer[headerSize:])
		if err != nil {
			return fmt.Errorf("reading from netd: %w", err)
		}
		packet := buffer[:headerSize+size]
		b.awaitChain(receiving, false, func(r *ring, m memory) (bool, error) {
			used, err := r.give(m, packet)
			if !used || !b.nic.HasMore() {
				r.announce(m)
			}
			return used, err
		})
	}
}

// awaitKicks returns when the eventfd has been closed.
func (b *Backend) awaitKicks(kick *os.File) {
	count := make([]byte, 8)
	for {
		if _, err := kick.Read(count); err != nil {
			return
		}
		b.mu.Lock()
		b.changed.Broadcast()
		b.mu.Unlock()
	}
}
