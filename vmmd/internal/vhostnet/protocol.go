package vhostnet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"syscall"

	"quoll/internal/ipc/link"
	"quoll/internal/ipc/rights"
)

// The requests of vhost-user that a back end with no protocol features is sent.
const (
	getFeatures         = 1
	setFeatures         = 2
	setOwner            = 3
	resetOwner          = 4
	setMemTable         = 5
	setVringNum         = 8
	setVringAddr        = 9
	setVringBase        = 10
	getVringBase        = 11
	setVringKick        = 12
	setVringCall        = 13
	setVringErr         = 14
	getProtocolFeatures = 15
	setProtocolFeatures = 16
	setVringEnable      = 18
)

// A header's flags.
const (
	versionMask = 3
	version     = 1
	isReply     = 4
)

const (
	maxRegions = 8

	// A payload starts with one 64-bit word, and the longest has a layout for each region after that.
	firstWordSize = 8
	maxPayload    = firstWordSize + 32*maxRegions

	// noDescriptor is a flag beside a ring's number.
	noDescriptor = 0x100
)

var errBadRingRequest = errors.New("it is unknown, or its values are out of range")

type header struct{ Request, Flags, Size uint32 }

// ringAddresses follows the first word of a setVringAddr.
type ringAddresses struct{ Table, Used, Available uint64 }

// attachments are the descriptors that came with a request.
type attachments struct{ fds []int }

// takeEventfd gives up the first descriptor, or returns nil if there is none.
func (a *attachments) takeEventfd() *os.File {
	if len(a.fds) == 0 {
		return nil
	}
	file := link.Socket(a.fds[0], "eventfd")
	a.fds = a.fds[1:]
	return file
}

// close closes the descriptors that have not been taken.
func (a *attachments) close() {
	for _, fd := range a.fds {
		_ = syscall.Close(fd)
	}
}

// Serve answers one hypervisor until it hangs up or breaks the rules, and then lets go of the guest's memory.
func (b *Backend) Serve(socket *os.File) error {
	defer b.reset()
	for {
		if err := b.serveRequest(socket); err != nil {
			return err
		}
	}
}

func (b *Backend) serveRequest(socket *os.File) error {
	raw := make([]byte, binary.Size(header{}))
	n, fds, err := rights.Receive(socket, raw, maxRegions)
	if err != nil {
		return err
	}
	attached := &attachments{fds: fds}
	defer attached.close()
	if _, err := io.ReadFull(socket, raw[n:]); err != nil {
		return err
	}
	var h header
	if _, err := binary.Decode(raw, le, &h); err != nil {
		return err
	}
	return b.answer(socket, h, attached)
}

// answer reads a request's payload, and sends the reply if the request has one.
func (b *Backend) answer(socket io.ReadWriter, h header, attached *attachments) error {
	if h.Flags&versionMask != version || h.Size > maxPayload {
		return fmt.Errorf("%w: not vhost-user", link.ErrMalformed)
	}
	payload := make([]byte, h.Size)
	if _, err := io.ReadFull(socket, payload); err != nil {
		return err
	}
	reply, err := b.handle(h.Request, payload, attached)
	if err != nil {
		return fmt.Errorf("%w: vhost-user request %d: %w", link.ErrMalformed, h.Request, err)
	}
	if reply == nil {
		return nil
	}
	replyHeader := header{Request: h.Request, Flags: version | isReply, Size: uint32(len(reply))}
	message, err := binary.Append(nil, le, replyHeader)
	if err != nil {
		return err
	}
	_, err = socket.Write(append(message, reply...))
	return err
}

func (b *Backend) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.changed.Broadcast()
	for i := range b.rings {
		// Either may be nil.
		_ = b.rings[i].kick.Close()
		_ = b.rings[i].call.Close()
		b.rings[i] = ring{}
	}
	b.memory.unmap()
	b.memory = nil
	b.features = 0
}

func (b *Backend) handle(request uint32, payload []byte, attached *attachments) (reply []byte, _ error) {
	switch request {
	case getFeatures:
		return le.AppendUint64(nil, Features), nil
	case getProtocolFeatures:
		return le.AppendUint64(nil, 0), nil
	case setOwner:
		return nil, nil
	case resetOwner:
		b.reset()
		return nil, nil
	}
	if len(payload) < firstWordSize {
		return nil, errors.New("it is unknown, or too short")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.changed.Broadcast()
	switch request {
	case setFeatures:
		wanted := le.Uint64(payload)
		if err := checkOffered(wanted, Features); err != nil {
			return nil, err
		}
		b.features = wanted
		return nil, nil
	case setProtocolFeatures:
		return nil, checkOffered(le.Uint64(payload), 0)
	case setMemTable:
		return nil, b.setMemory(payload, attached.fds)
	default:
		return b.handleRing(request, payload, attached)
	}
}

func checkOffered(wanted, offered uint64) error {
	if wanted&^offered != 0 {
		return fmt.Errorf("%#x has features that were not offered", wanted)
	}
	return nil
}

func (b *Backend) setMemory(payload []byte, files []int) error {
	count := int(le.Uint32(payload))
	layouts := make([]layout, len(files))
	if _, err := binary.Decode(payload[firstWordSize:], le, layouts); err != nil || count != len(files) {
		return errors.New("its regions and its files do not match")
	}
	mapped, err := mapMemory(layouts, files, b.maxMemory)
	if err != nil {
		return err
	}
	b.memory.unmap()
	b.memory = mapped
	return nil
}

// handleRing handles a request whose first word is a ring's number and a value. Its caller holds b.mu.
func (b *Backend) handleRing(request uint32, payload []byte, attached *attachments) (reply []byte, _ error) {
	index := le.Uint32(payload)
	value := le.Uint32(payload[4:])
	if request == setVringKick || request == setVringCall || request == setVringErr {
		index &^= noDescriptor
	}
	if index >= uint32(len(b.rings)) {
		return nil, errors.New("there are only two rings")
	}
	r := &b.rings[index]
	switch request {
	case setVringNum:
		if value > maxRing || bits.OnesCount32(value) != 1 {
			return nil, errBadRingRequest
		}
		r.size = value
	case setVringAddr:
		var addresses ringAddresses
		if _, err := binary.Decode(payload[firstWordSize:], le, &addresses); err != nil {
			return nil, errBadRingRequest
		}
		r.table = addresses.Table
		r.used = addresses.Used
		r.available = addresses.Available
		r.haveNext = false
	case setVringBase, setVringErr:
		// The used ring says where to go on, and no error is ever reported.
	case getVringBase:
		// A view brings r.next up to date. For a broken ring, any answer will do.
		_, _ = recoverFault(func() (bool, error) {
			_, err := r.view(b.memory)
			return false, err
		})
		r.stop()
		return le.AppendUint32(payload[:4], uint32(r.next)), nil
	case setVringKick:
		kick := attached.takeEventfd()
		if kick == nil {
			return nil, errBadRingRequest
		}
		r.stop()
		r.kick = kick
		go b.awaitKicks(kick)
	case setVringCall:
		_ = r.call.Close() // It may be nil.
		r.call = attached.takeEventfd()
	case setVringEnable:
		r.enabled = value != 0
	default:
		return nil, errBadRingRequest
	}
	return nil, nil
}
