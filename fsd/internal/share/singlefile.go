package share

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/onefile"
	"quoll/schemas/files"
)

// A share that is one file has only its root. Every handle of it is the root's ID with the epoch, and holds nothing.

func (s *Server) singleFileOf(request files.Request) *onefile.File {
	if !usesHandle(request) {
		return s.singleFiles[request.Node()]
	}
	if uint32(request.Handle()>>32) != s.fs.Epoch {
		return nil
	}
	return s.singleFiles[uint64(uint32(request.Handle()))]
}

func (s *Server) answerSingleFile(file *onefile.File, request files.Request, reply files.Reply) error {
	switch request.Which() {
	case files.Request_Which_getAttr:
		return putSingleFileAttr(file, reply)
	case files.Request_Which_setAttr:
		return changeSingleFile(file, request, reply)
	case files.Request_Which_open:
		return s.openSingleFile(file, request, reply)
	case files.Request_Which_read:
		if err := s.checkReadSize(request); err != nil {
			return err
		}
		data, err := file.Read(s.buffer[:request.Read().Size()], int64(request.Read().Offset()))
		if err != nil {
			return err
		}
		return s.putData(request, reply, data)
	case files.Request_Which_write, files.Request_Which_append:
		return s.writeSingleFile(file, request, reply)
	case files.Request_Which_sync:
		return file.Sync()
	case files.Request_Which_close, files.Request_Which_space:
		return nil
	default:
		return unix.EOPNOTSUPP
	}
}

func putSingleFileAttr(file *onefile.File, reply files.Reply) error {
	state, err := file.Stat()
	if err != nil {
		return err
	}
	attr, err := reply.NewAttr()
	if err != nil {
		return err
	}
	const blockSize = 512
	attr.SetInode(1)
	attr.SetMode(unix.S_IFREG | state.Mode)
	attr.SetLinks(1)
	attr.SetSize(uint64(state.Size))
	attr.SetBlocks(uint64(state.Size+blockSize-1) / blockSize)
	attr.SetAtime(state.Modified)
	attr.SetMtime(state.Modified)
	attr.SetCtime(state.Modified)
	return nil
}

// changeSingleFile changes only the size, which sets the times too.
func changeSingleFile(file *onefile.File, request files.Request, reply files.Reply) error {
	change, err := request.SetAttr()
	if err != nil {
		return unix.EINVAL
	}
	if change.HasMode() || !change.HasSize() {
		return unix.EPERM
	}
	if err := file.Truncate(int64(change.Size())); err != nil {
		return err
	}
	return putSingleFileAttr(file, reply)
}

func (s *Server) openSingleFile(file *onefile.File, request files.Request, reply files.Reply) error {
	//guard:read-only-files-fsd
	if request.Open() != files.Access_read && !file.Writable {
		return unix.EROFS
	}
	if _, err := file.Stat(); err != nil {
		return err
	}
	reply.SetHandle(uint64(s.fs.Epoch)<<32 | request.Node())
	reply.SetStale(true) // Nothing tells fsd of the host's changes to it.
	return nil
}

func (s *Server) writeSingleFile(file *onefile.File, request files.Request, reply files.Reply) error {
	if request.Which() == files.Request_Which_write {
		data, err := s.dataOf(request, request.Write().Data)
		if err != nil {
			return err
		}
		reply.SetWritten(uint32(len(data)))
		return file.Write(data, int64(request.Write().Offset()))
	}
	if request.Append().Repeated() {
		return unix.EIO
	}
	data, err := s.dataOf(request, request.Append().Data)
	if err != nil {
		return err
	}
	reply.SetWritten(uint32(len(data)))
	return file.Append(data)
}
