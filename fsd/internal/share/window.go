package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

// This file takes data from, and gives it to, either a message or a slot of the window.

// slotOffset returns where a request's slot is, if that can take so many bytes.
func (s *Server) slotOffset(request files.Request, size uint32) (int64, error) {
	if s.window == tree.NoFD || request.Slot() > filewire.WindowSlots || size > filewire.SlotSize {
		return 0, unix.EINVAL
	}
	return int64(request.Slot()-1) * filewire.SlotSize, nil
}

// dataOf returns what a request is to write. The guest can change its slot at any time, so that is copied.
func (s *Server) dataOf(request files.Request, inMessage func() ([]byte, error)) ([]byte, error) {
	if request.Slot() == 0 {
		data, err := inMessage()
		if err != nil {
			return nil, unix.EINVAL
		}
		return data, nil
	}
	offset, err := s.slotOffset(request, request.SlotBytes())
	if err != nil {
		return nil, err
	}
	data := s.buffer[:request.SlotBytes()]
	if _, err := tree.Reader(s.window).ReadAt(data, offset); err != nil {
		return nil, err
	}
	return data, nil
}

func (s *Server) checkReadSize(request files.Request) error {
	if request.Slot() != 0 {
		_, err := s.slotOffset(request, request.Read().Size())
		return err
	}
	if request.Read().Size() > filewire.MaxData {
		return unix.EINVAL
	}
	return nil
}

// putData answers a read that has passed checkReadSize.
func (s *Server) putData(request files.Request, reply files.Reply, data []byte) error {
	if request.Slot() == 0 {
		return reply.SetData(data)
	}
	offset, err := s.slotOffset(request, uint32(len(data)))
	if err != nil {
		return err
	}
	reply.SetWritten(uint32(len(data)))
	return tree.WriteAt(s.window, data, offset)
}
