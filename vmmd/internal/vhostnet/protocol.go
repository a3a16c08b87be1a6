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

const (
	version, isReply = 1, 4
	maxRegions       = 8
	maxPayload       = 8 + 32*maxRegions
	// noDescriptor is a flag beside a ring's number.
	noDescriptor = 0x100
)

type header struct{ Request, Flags, Size uint32 }

// Serve answers one hypervisor until it hangs up or breaks the rules, and then lets go of the guest's memory.
func (b *Backend) Serve(socket *os.File) error {
	defer b.reset()
	for {
		raw := make([]byte, binary.Size(header{}))
		n, files, err := rights.Receive(socket, raw, maxRegions)
		if err == nil {
			_, err = io.ReadFull(socket, raw[n:])
		}
		if err == nil {
			err = b.answer(socket, header{le.Uint32(raw), le.Uint32(raw[4:]), le.Uint32(raw[8:])}, &files)
		}
		for _, fd := range files {
			_ = syscall.Close(fd)
		}
		if err != nil {
			return err
		}
	}
}

func (b *Backend) answer(socket io.ReadWriter, h header, files *[]int) error {
	if h.Flags&3 != version || h.Size > maxPayload {
		return fmt.Errorf("%w: not vhost-user", link.ErrMalformed)
	}
	payload := make([]byte, h.Size)
	if _, err := io.ReadFull(socket, payload); err != nil {
		return err
	}
	reply, err := b.handle(h.Request, payload, files)
	if err != nil {
		return fmt.Errorf("%w: vhost-user request %d: %w", link.ErrMalformed, h.Request, err)
	} else if reply != nil {
		head, _ := binary.Append(nil, le, header{h.Request, version | isReply, uint32(len(reply))}) // Its size is fixed.
		_, err = socket.Write(append(head, reply...))
	}
	return err
}

func (b *Backend) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.stirred.Broadcast()
	for i := range b.rings {
		_, _ = b.rings[i].kick.Close(), b.rings[i].call.Close()
	}
	b.memory.unmap()
	b.rings, b.memory, b.features = [2]ring{}, nil, 0
}

// handle takes out of files what it keeps.
func (b *Backend) handle(request uint32, payload []byte, files *[]int) (reply []byte, _ error) {
	switch request {
	case getFeatures:
		return le.AppendUint64(nil, Features), nil
	case getProtocolFeatures:
		return make([]byte, 8), nil
	case setOwner:
		return nil, nil
	case resetOwner:
		b.reset()
		return nil, nil
	}
	if len(payload) < 8 {
		return nil, errors.New("it is unknown, or too short")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.stirred.Broadcast()
	switch value := le.Uint64(payload); {
	case request == setFeatures && value&^Features == 0:
		b.features = value
	case request == setProtocolFeatures && value == 0:
	case request == setFeatures || request == setProtocolFeatures:
		return nil, fmt.Errorf("%#x has features that were not offered", value)
	case request == setMemTable:
		return nil, b.setMemory(payload, *files)
	default:
		return b.handleRing(request, payload, files)
	}
	return nil, nil
}

func (b *Backend) setMemory(payload []byte, files []int) error {
	layouts := make([]layout, len(files))
	if _, err := binary.Decode(payload[8:], le, layouts); err != nil || int(le.Uint32(payload)) != len(files) {
		return errors.New("its regions and its files do not match")
	}
	mapped, err := mapMemory(layouts, files, b.maxMemory)
	if err == nil {
		b.memory.unmap()
		b.memory = mapped
	}
	return err
}

func (b *Backend) handleRing(request uint32, payload []byte, files *[]int) (reply []byte, _ error) {
	index, value := le.Uint32(payload), le.Uint32(payload[4:])
	if request >= setVringKick && request <= setVringErr {
		index &^= noDescriptor
	}
	if index >= uint32(len(b.rings)) {
		return nil, errors.New("there are only two rings")
	}
	eventfd := func() (file *os.File) {
		if len(*files) > 0 {
			file, *files = link.Socket((*files)[0], "eventfd"), (*files)[1:]
		}
		return file
	}
	switch r := &b.rings[index]; {
	case request == setVringNum && value <= maxRing && bits.OnesCount32(value) == 1:
		r.size = value
	case request == setVringAddr && len(payload) >= 32:
		r.table, r.used, r.available, r.resumed = le.Uint64(payload[8:]), le.Uint64(payload[16:]), le.Uint64(payload[24:]), false
	case request == setVringBase || request == setVringErr:
	case request == getVringBase:
		_, _ = guarded(func() (bool, error) { _, err := r.view(b.memory); return false, err }) // Of a broken ring, any answer will do.
		r.stop()
		return le.AppendUint32(payload[:4], uint32(r.next)), nil
	case request == setVringKick && len(*files) > 0:
		r.stop()
		r.kick = eventfd()
		go b.awaitKicks(r.kick)
	case request == setVringCall:
		_ = r.call.Close()
		r.call = eventfd()
	case request == setVringEnable:
		r.enabled = value != 0
	default:
		return nil, errors.New("it is unknown, or its values are out of range")
	}
	return nil, nil
}
