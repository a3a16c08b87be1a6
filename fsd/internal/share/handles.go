package share

import (
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

const (
	// maxHandles bounds the guest's open files, within fsd's limit on descriptors. Past it, EMFILE.
	maxHandles = 8000

	// listBuffer holds few enough entries that their Reply fits in a message.
	listBuffer = 32 << 10
)

// A handle is an open file or folder.
type handle struct {
	id       uint64
	fd       int
	node     *node
	writable bool
}

// openFlags never blocks, in case the host has put a pipe in a file's place.
func openFlags(access files.Access) int {
	flags := unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	switch access {
	case files.Access_read:
		return flags | unix.O_RDONLY
	case files.Access_write:
		return flags | unix.O_WRONLY
	default:
		return flags | unix.O_RDWR
	}
}

// open opens regular files and folders only: opening a device can do anything.
func (n *node) open(access files.Access) (fd int, err error) {
	if n.kind != unix.S_IFREG && n.kind != unix.S_IFDIR {
		return -1, unix.EPERM
	}
	err = n.atPlace(func(folder int, name string, _ *unix.Stat_t) error {
		if fd, err = unix.Openat(folder, name, openFlags(access), 0); err != nil {
			return stale(err)
		}
		if err = n.is(fd); err != nil {
			_ = unix.Close(fd)
		}
		return err
	})
	return fd, err
}

func (s *Server) open(n *node, access files.Access) (*handle, error) {
	if len(s.handles) >= s.maxHandles {
		return nil, unix.EMFILE
	}
	fd, err := n.open(access)
	if err != nil {
		return nil, err
	}
	return s.adopt(n, fd, access), nil
}

func (s *Server) adopt(n *node, fd int, access files.Access) *handle {
	h := &handle{id: s.newID(), fd: fd, node: n, writable: access != files.Access_read}
	s.handles[h.id], n.handles = h, append(n.handles, h)
	return h
}

func (s *Server) release(h *handle) error {
	delete(s.handles, h.id)
	h.node.handles = slices.DeleteFunc(h.node.handles, func(other *handle) bool { return other == h })
	return unix.Close(h.fd)
}

// answerHandle answers the requests that are about an open file or folder.
func (s *Server) answerHandle(request files.Request, reply files.Reply) error {
	h := s.handles[request.Handle()]
	if h == nil || h == h.node.pin {
		return unix.ESTALE
	}
	switch request.Which() {
	case files.Request_Which_read:
		if request.Read().Size() > files.MaxData {
			return unix.EINVAL
		}
		size, err := unix.Pread(h.fd, s.buffer[:request.Read().Size()], int64(request.Read().Offset()))
		if err != nil {
			return err
		}
		return reply.SetData(s.buffer[:size])
	case files.Request_Which_write:
		data, err := request.Write().Data()
		if err != nil {
			return unix.EINVAL
		}
		size, err := unix.Pwrite(h.fd, data, int64(request.Write().Offset()))
		reply.SetWritten(uint32(max(size, 0)))
		return err
	case files.Request_Which_list:
		return s.list(h, request.List(), reply)
	case files.Request_Which_sync:
		return unix.Fsync(h.fd)
	default:
		defer s.collect(h.node)
		return s.release(h)
	}
}

func (s *Server) list(h *handle, rewind bool, reply files.Reply) error {
	var names []string
	if rewind {
		if _, err := unix.Seek(h.fd, 0, io.SeekStart); err != nil {
			return err
		}
		names = []string{".", ".."}
	}
	for before := len(names); len(names) == before; {
		size, err := unix.ReadDirent(h.fd, s.buffer[:listBuffer])
		if err != nil {
			return err
		} else if size == 0 {
			break
		}
		_, _, names = unix.ParseDirent(s.buffer[:size], -1, names)
	}
	entries, err := reply.NewEntries(int32(len(names)))
	for i := 0; err == nil && i < len(names); i++ {
		// What cannot be described is listed all the same. Above a root there is nothing to describe.
		var stat unix.Stat_t
		inode := ^uint64(0)
		if name := names[i]; (name != ".." || h.node.parent != nil) && unix.Fstatat(h.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
			inode = h.node.root.inode(&stat)
		}
		entries.At(i).SetInode(inode)
		entries.At(i).SetMode(mode(&stat) & unix.S_IFMT)
		err = entries.At(i).SetName([]byte(names[i]))
	}
	return err
}
