// Package share serves files.capnp to one guest, which it distrusts. It turns each request into calls of package vfs,
// and tells the guest of the host's changes.
package share

import (
	"bufio"
	"errors"
	"io"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/guestcache"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/vfs"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/internal/membudget"
	"quoll/schemas/files"
)

// memoryBudget is all that fsd may take. It is room for about a million nodes.
const memoryBudget = 768 << 20

// A Server serves one guest, one request at a time.
type Server struct {
	// mu is held for each request, and while the host's changes are reported.
	mu sync.Mutex

	fs        *vfs.FS
	watches   watches
	moves     hostMoves
	checksums guestcache.Tracker
	buffer    []byte
	onRefusal func(path, reason string)
}

// NewServer returns a Server whose nodes 1 and up are the shares' roots. It calls onRefusal for each change that a
// share's rules forbid.
func NewServer(shares []vfs.Share, onRefusal func(path, reason string)) (*Server, error) {
	s := &Server{
		watches:   newWatches(),
		moves:     hostMoves{},
		checksums: guestcache.Tracker{Limit: guestcache.MaxChecksums},
		buffer:    make([]byte, filewire.MaxData),
		onRefusal: onRefusal,
	}
	fs, err := vfs.New(shares, s.dropNode)
	if err != nil {
		return nil, err
	}
	s.fs = fs
	return s, nil
}

func (s *Server) dropNode(n *vfs.Node) {
	s.watches.remove(n)
	delete(s.moves, n)
	s.checksums.Forget(&n.Cache)
}

// LimitMemory puts the whole process on its budget. It must come before Serve.
func (s *Server) LimitMemory() { s.fs.Limits.Memory = membudget.New(memoryBudget, nil) }

// LimitLayers bounds what all the layers hold together. It must come before Serve.
func (s *Server) LimitLayers(bytes int64) { s.fs.Quota.Limit = bytes }

// Serve returns when the connection closes, or carries something that is no request. mark is sent in the Hello.
func (s *Server) Serve(conn io.ReadWriter, mark uint64) error {
	buffered := struct {
		io.Reader
		io.Writer
	}{bufio.NewReader(conn), conn}
	wire := link.NewWire(buffered, filewire.MaxMessage)
	isWatching := s.watches.watcher != nil
	err := link.Send(wire, files.NewRootHello, func(hello files.Hello) error {
		hello.SetEpoch(s.fs.Epoch)
		hello.SetMark(mark)
		return nil
	})
	if err != nil {
		return err
	}
	if isWatching {
		go s.reportWhenIdle(wire)
	}
	for {
		request, err := link.Receive(wire, files.ReadRootRequest)
		if err != nil {
			return err
		}
		if err := s.serve(wire, request); err != nil {
			return err
		}
	}
}

// serve answers one request. It fails only if the wire does.
func (s *Server) serve(wire *link.Wire, request files.Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request.Which() == files.Request_Which_forget {
		s.fs.Forget(request.Node(), request.Forget())
		return nil
	}
	if err := s.reportBefore(wire, request); err != nil {
		return err
	}
	message, err := link.Build(files.NewRootReply, func(reply files.Reply) error {
		err := s.answer(request, reply)
		// This comes before the reply is sent, so that a guest which does not read it holds up no other VM.
		s.fs.EndRequest()
		if refusal, ok := errors.AsType[*protect.Refusal](err); ok {
			s.onRefusal(path.Join(s.labelOf(request), refusal.Path), refusal.Reason)
		}
		reply.SetId(request.Id())
		reply.SetErrno(linuxErrno(err))
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.reportAfter(wire, request); err != nil {
		return err
	}
	return wire.Write(message)
}

// labelOf returns the label of the share that a request is about.
func (s *Server) labelOf(request files.Request) string {
	if usesHandle(request) {
		if h, err := s.fs.Handle(request.Handle()); err == nil {
			return h.Node.Share.Label
		}
	} else if n, err := s.fs.Node(request.Node()); err == nil {
		return n.Share.Label
	}
	return ""
}

func (s *Server) answer(request files.Request, reply files.Reply) error {
	if request.Epoch() != 0 && request.Epoch() != s.fs.Epoch {
		return unix.ESTALE
	}
	if usesHandle(request) {
		return s.answerHandle(request, reply)
	}
	n, err := s.fs.Node(request.Node())
	if err != nil {
		return err
	}
	//guard:read-only-shares
	if isChange(request) && !n.Share.Writable {
		return unix.EROFS
	}
	switch request.Which() {
	case files.Request_Which_getAttr:
		reply.SetSharesLocks(n.Share.SharesLocks())
		return getAttr(n, reply)
	case files.Request_Which_setAttr:
		return s.setAttr(n, request, reply)
	case files.Request_Which_readLink:
		return readLink(n, reply)
	case files.Request_Which_space:
		return s.space(n.Share, reply)
	case files.Request_Which_open:
		return s.open(n, request, reply)
	default:
		return s.answerName(n, request, reply)
	}
}

func usesHandle(request files.Request) bool {
	switch request.Which() {
	case files.Request_Which_read, files.Request_Which_write, files.Request_Which_append, files.Request_Which_list,
		files.Request_Which_sync, files.Request_Which_close, files.Request_Which_lock, files.Request_Which_testLock:
		return true
	default:
		return false
	}
}

// isChange lists the requests that only read, so that one which is added later is refused in a read-only share.
func isChange(request files.Request) bool {
	switch request.Which() {
	case files.Request_Which_lookup, files.Request_Which_getAttr, files.Request_Which_readLink,
		files.Request_Which_space:
		return false
	case files.Request_Which_open:
		return request.Open() != files.Access_read
	default:
		return true
	}
}
