package fsdclient

import (
	"sync/atomic"
	"syscall"

	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

// This file moves a file's contents, through the window where that serves, and otherwise in pieces on the wire.

// A FileCall makes a request about an open file.
type FileCall func(fill func(files.Request) error) (files.Reply, syscall.Errno)

// Read returns the bytes at an offset, which are in buffer if there are many.
func (c *Client) Read(call FileCall, buffer []byte, offset int64) ([]byte, syscall.Errno) {
	read := func(slot uint8, part []byte, at int) (files.Reply, syscall.Errno) {
		return call(func(r files.Request) error {
			r.SetSlot(slot)
			r.SetRead()
			r.Read().SetOffset(uint64(offset) + uint64(at))
			r.Read().SetSize(uint32(len(part)))
			return nil
		})
	}
	slot := c.Window.Take(buffer)
	defer slot.Release()
	if slot.Number != 0 {
		reply, errno := read(slot.Number, buffer, 0)
		if data := buffer[:reply.Written()]; errno != 0 || slot.Read(data) {
			return data, errno
		}
	}
	for done := 0; ; {
		part := buffer[done:min(done+filewire.MaxData, len(buffer))]
		reply, errno := read(0, part, done)
		data := takeData(reply, part)
		if errno != 0 || len(part) == len(buffer) {
			return data, errno
		}
		done += copy(part, data)
		if len(data) < len(part) || done == len(buffer) {
			return buffer[:done], 0
		}
	}
}

// A piece is the data of one write.
type piece struct {
	// start is where it is among all the data.
	start int

	data []byte
	slot uint8
}

// fill puts the piece in a request, whose own place for data is given.
func (p piece) fill(r files.Request, setData func([]byte) error) error {
	if p.slot == 0 {
		return setData(p.data)
	}
	r.SetSlot(p.slot)
	r.SetSlotBytes(uint32(len(p.data)))
	return nil
}

// WriteAt writes at an offset, so its requests can be repeated. It also returns the last reply's mayDefer.
func (c *Client) WriteAt(change FileCall, data []byte, offset int64) (written uint32, mayDefer bool, _ syscall.Errno) {
	written, errno := c.inPieces(data, func(p piece) (uint32, syscall.Errno) {
		reply, errno := change(func(r files.Request) error {
			r.SetWrite()
			r.Write().SetOffset(uint64(offset) + uint64(p.start))
			return p.fill(r, r.Write().SetData)
		})
		mayDefer = reply.MayDefer()
		return reply.Written(), errno
	})
	return written, mayDefer, errno
}

// Append writes at the file's end. It keeps in knownSize a size that the file has had on the host.
func (c *Client) Append(change FileCall, data []byte, knownSize *atomic.Uint64) (uint32, syscall.Errno) {
	return c.inPieces(data, func(p piece) (uint32, syscall.Errno) { return p.append(change, knownSize) })
}

// append is repeated after fsd's death only if the next fsd finds that it was not made.
func (p piece) append(change FileCall, knownSize *atomic.Uint64) (uint32, syscall.Errno) {
	for {
		since := knownSize.Load()
		repeated := false
		reply, errno := change(func(r files.Request) error {
			r.SetAppend()
			r.Append().SetSince(since)
			r.Append().SetRepeated(repeated)
			repeated = true
			return p.fill(r, r.Append().SetData)
		})
		if errno != 0 {
			return 0, errno
		}
		knownSize.Store(reply.Size())
		hasShrunk := reply.Written() == 0 && reply.Size() < since
		if !hasShrunk {
			return reply.Written(), 0
		}
	}
}

// inPieces gives write the data in as few pieces as it can, and returns how much was written.
func (c *Client) inPieces(data []byte, write func(piece) (uint32, syscall.Errno)) (uint32, syscall.Errno) {
	slot := c.Window.Take(data)
	defer slot.Release()
	if slot.Write(data) {
		return write(piece{data: data, slot: slot.Number})
	}
	done := 0
	for {
		next := piece{start: done, data: data[done:min(done+filewire.MaxData, len(data))]}
		written, errno := write(next)
		if errno != 0 && done == 0 {
			return 0, errno
		}
		done += int(written)
		if errno != 0 || int(written) < len(next.data) || done == len(data) {
			return uint32(done), 0
		}
	}
}
