// Package share serves files.capnp to one guest, which it distrusts. It turns each request into calls of package live,
// and tells the guest of the host's changes.
package share

import (
	"bufio"
	"errors"
	"io"
	"path"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/guestcache"
	"quoll/fsd/internal/live"
	"quoll/fsd/internal/onefile"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/prune"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/internal/audit"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/internal/membudget"
	"quoll/schemas/files"
)

// memoryBudget is all that fsd may take. It is room for about a million nodes.
const memoryBudget = 768 << 20

// yieldInterval is a number of requests. The runtime's monitor takes a goroutine that never yields for one that hogs
// its thread, and then wakes thousands of times a second.
const yieldInterval = 8

// readAhead is enough to take a small file's write in one read.
const readAhead = 32 << 10

// A Server serves one guest, one request at a time.
type Server struct {
	// mu is held for each request, and while the host's changes are reported.
	mu sync.Mutex

	fs        *live.FS
	watches   watches
	moves     hostMoves
	checksums guestcache.Tracker
	buffer    []byte
	onEvent   func(audit.Event)

	willClearTrails bool

	// window is the descriptor of files.capnp's window, or tree.NoFD.
	window int

	// singleFiles has the shares that are one file, by their roots' IDs.
	singleFiles map[uint64]*onefile.File
}

// NewServer returns a Server whose nodes 1 and up are the shares' roots. It calls onEvent for each change that a
// share's rules forbid or hold.
func NewServer(shares []vfs.Share, onEvent func(audit.Event)) (*Server, error) {
	s := &Server{
		watches:     newWatches(),
		moves:       hostMoves{},
		checksums:   guestcache.Tracker{Limit: guestcache.MaxChecksums},
		buffer:      make([]byte, filewire.SlotSize),
		onEvent:     onEvent,
		window:      tree.NoFD,
		singleFiles: map[uint64]*onefile.File{},
	}
	fs, err := vfs.New(shares, s.dropNode)
	if err != nil {
		return nil, err
	}
	for _, root := range fs.Roots {
		if err := prune.Layer(fs, root); err != nil {
			return nil, err
		}
		addTrail(root.Share)
	}
	s.fs = &live.FS{FS: fs, OnHold: func(share *vfs.Share, refusal *protect.Refusal) {
		target := path.Join(share.Label, refusal.Path)
		onEvent(audit.Event{Kind: audit.EventHold, Target: target, Reason: refusal.Reason})
	}}
	return s, nil
}

// AddFile adds a share that is one file, whose root comes after the others. It must come before Serve.
func (s *Server) AddFile(file *onefile.File) {
	s.singleFiles[uint64(len(s.fs.Roots)+len(s.singleFiles)+1)] = file
}

// SetWindow gives the server files.capnp's window. It must come before Serve.
func (s *Server) SetWindow(fd int) { s.window = fd }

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
	}{bufio.NewReaderSize(conn, readAhead), conn}
	wire := link.NewWire(buffered, filewire.MaxMessage)
	wire.Scratch = make([]byte, filewire.MaxMessage) // Nothing of a request outlasts its answer.
	defer s.clearTrails()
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
	for served := 0; ; served++ {
		if served%yieldInterval == 0 {
			runtime.Gosched()
		}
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
		if isChange(request) && request.Which() != files.Request_Which_close {
			s.fs.BeginRequest(request.MayHold())
		}
		err := s.answer(request, reply)
		// This comes before the reply is sent, so that a guest which does not read it holds up no other VM.
		s.fs.EndRequest()
		s.clearTrailsLater()
		if refusal, ok := errors.AsType[*protect.Refusal](err); ok {
			target := path.Join(s.labelOf(request), refusal.Path)
			s.onEvent(audit.Event{Kind: audit.EventDeny, Target: target, Reason: refusal.Reason})
		}
		reply.SetId(request.Id())
		reply.SetErrno(linuxErrno(err))
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.reportAfter(wire, request); err != nil || request.Quiet() {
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
	if file := s.singleFileOf(request); file != nil {
		return s.answerSingleFile(file, request, reply)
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
		return s.changeAttr(n, request, reply)
	case files.Request_Which_readLink:
		return readLink(n, reply)
	case files.Request_Which_space:
		return s.space(n.Share, reply)
	case files.Request_Which_open:
		return s.open(n, request, reply)
	case files.Request_Which_list:
		return s.openAndList(n, int(request.WithFound()), reply)
	case files.Request_Which_lookupAll:
		return s.lookUpAll(n, request, reply)
	case files.Request_Which_createUnnamed:
		return s.createUnnamed(n, request, reply)
	default:
		return s.answerName(n, request, reply)
	}
}

func usesHandle(request files.Request) bool {
	switch request.Which() {
	case files.Request_Which_list:
		return request.Handle() != 0
	case files.Request_Which_read, files.Request_Which_write, files.Request_Which_append, files.Request_Which_allocate,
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
		files.Request_Which_space, files.Request_Which_lookupAll, files.Request_Which_list, files.Request_Which_read:
		return false
	case files.Request_Which_open:
		return request.Open() != files.Access_read
	default:
		return true
	}
}
