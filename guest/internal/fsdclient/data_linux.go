package fsdclient

import (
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

// A Piece is the data of one write.
type Piece struct {
	// Start is where it is among all the data.
	Start int

	data []byte
	slot uint8
}

// Fill puts the piece in a request, whose own place for data is given.
func (p Piece) Fill(r files.Request, setData func([]byte) error) error {
	if p.slot == 0 {
		return setData(p.data)
	}
	r.SetSlot(p.slot)
	r.SetSlotBytes(uint32(len(p.data)))
	return nil
}

// Write gives write the data in as few pieces as it can, and returns how much was written.
func (c *Client) Write(data []byte, write func(Piece) (uint32, syscall.Errno)) (uint32, syscall.Errno) {
	slot := c.Window.Take(data)
	defer slot.Release()
	if slot.Write(data) {
		return write(Piece{data: data, slot: slot.Number})
	}
	done := 0
	for {
		piece := Piece{Start: done, data: data[done:min(done+filewire.MaxData, len(data))]}
		written, errno := write(piece)
		if errno != 0 && done == 0 {
			return 0, errno
		}
		done += int(written)
		if errno != 0 || int(written) < len(piece.data) || done == len(data) {
			return uint32(done), 0
		}
	}
}
