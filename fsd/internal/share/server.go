package share

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/rootlock"
	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/internal/lockset"
	"quoll/internal/membudget"
	"quoll/schemas/files"
)

// A Server serves one guest, one request at a time.
type Server struct {
	mu sync.Mutex // held for each request, and while the host's changes are reported
	nodes
	watching
	locking
	roots   []*node
	handles map[uint64]*handle
	epoch   uint32
	lastID  uint32
	buffer  []byte
	quota   quota
	budget  *membudget.Budget
	refused func(path, reason string)

	checksumCount int

	maxNodes, maxHandles, maxWatches, maxLocks, maxChecksums, maxScanned int
}

// NewServer makes the roots nodes 1 and up. refused hears of each change that a guard forbids.
func NewServer(roots []Root, refused func(path, reason string)) (*Server, error) {
	s := &Server{
		nodes:    nodes{map[uint64]*node{}, map[identity]*node{}},
		watching: watching{byWatch: map[int][]*node{}, layers: map[int]*node{}},
		locking:  locking{rangesByFD: map[int]lockset.Set{}},
		handles:  map[uint64]*handle{}, epoch: rand.Uint32() | 1, buffer: make([]byte, filewire.MaxData), refused: refused,
		maxNodes: maxNodes, maxHandles: maxHandles, maxWatches: maxWatches, maxLocks: maxLocks, maxChecksums: maxChecksums, maxScanned: maxScanned,
	}
	for i, root := range roots {
		stat, err := tree.Fstat(root.FD)
		if root.device = stat.Device(); err == nil && root.Layer != nil {
			stat, err = tree.Fstat(root.Layer.Upper)
		}
		n := &node{identity: identify(&root, stat), id: uint64(i + 1), number: root.inode(stat)}
		if s.byID[n.id], s.roots = n, append(s.roots, n); err == nil && root.Layer != nil {
			err = n.inFolder(toRead, s.tidyAll)
		}
		if err == nil && root.Rules.Protect {
			err = rootlock.Mark(root.FD)
		}
		if err != nil {
			return nil, fmt.Errorf("share %d: %w", i+1, err)
		}
	}
	return s, nil
}

// newID returns a number that no node or handle has.
func (s *Server) newID() uint64 {
	for {
		s.lastID++
		if id := uint64(s.epoch)<<32 | uint64(s.lastID); s.byID[id] == nil && s.handles[id] == nil {
			return id
		}
	}
}

// Serve returns when the wire closes, or carries something that is no request. mark is for its Hello.
func (s *Server) Serve(conn io.ReadWriter, mark uint64) error {
	wire := link.NewWire(struct {
		io.Reader
		io.Writer
	}{bufio.NewReader(conn), conn}, filewire.MaxMessage)
	err := link.Send(wire, files.NewRootHello, func(h files.Hello) error { h.SetEpoch(s.epoch); h.SetMark(mark); return nil })
	if s.watcher != nil {
		go s.reportWhenIdle(wire)
	}
	for err == nil {
		var request files.Request
		if request, err = link.Receive(wire, files.ReadRootRequest); err == nil {
			err = s.serve(wire, request)
		}
	}
	return err
}

func (s *Server) serve(wire *link.Wire, request files.Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request.Which() == files.Request_Which_forget {
		s.forget(request.Node(), request.Forget())
		return nil
	}
	// What has happened up to now was the host's doing.
	report := s.report
	if request.Which() == files.Request_Which_open && request.Revalidate() {
		report = s.reportAll
	}
	if err := report(wire); err != nil {
		return err
	}
	message, err := link.Build(files.NewRootReply, func(reply files.Reply) error {
		err := s.answer(request, reply)
		s.endRequest()
		if refusal, ok := errors.AsType[*protect.Refusal](err); ok {
			s.refused(path.Join(s.rootOf(request).Label, refusal.Path), refusal.Reason)
		}
		reply.SetId(request.Id())
		reply.SetErrno(linuxErrno(err))
		return nil
	})
	if err == nil && request.Which() == files.Request_Which_lock && request.Revalidate() {
		err = s.reportAll(wire)
	} else if err == nil && len(s.causes) > 0 {
		err = s.report(wire)
	}
	if err != nil {
		return err
	}
	return wire.Write(message)
}

// endRequest comes before the answer is sent, so that a guest which does not read it holds up no other VM.
func (s *Server) endRequest() {
	for _, n := range s.roots {
		n.root.Rules.EndRequest()
	}
	s.releaseLocks()
}

func (s *Server) releaseLocks() {
	for _, n := range s.roots {
		n.root.locks.Release()
	}
}

// rootOf is for a request that got as far as a guard.
func (s *Server) rootOf(request files.Request) *Root {
	if request.Which() == files.Request_Which_write || request.Which() == files.Request_Which_append {
		return s.handles[request.Handle()].node.root
	} else if n := s.byID[request.Node()]; n != nil {
		return n.root
	}
	return &Root{}
}

func (s *Server) forget(id, count uint64) {
	if n := s.byID[id]; n != nil {
		n.references -= min(count, n.references)
		s.collect(n)
	}
}

func (s *Server) answer(request files.Request, reply files.Reply) error {
	if request.Epoch() != 0 && request.Epoch() != s.epoch {
		return unix.ESTALE
	}
	switch request.Which() {
	case files.Request_Which_read, files.Request_Which_write, files.Request_Which_list, files.Request_Which_sync, files.Request_Which_close,
		files.Request_Which_append, files.Request_Which_lock, files.Request_Which_testLock:
		return s.answerHandle(request, reply)
	default:
	}
	n, err := s.node(request.Node())
	if err != nil {
		return err
	}
	if changes(request) && !n.root.Writable {
		return unix.EROFS
	}
	switch request.Which() {
	case files.Request_Which_getAttr:
		reply.SetSharesLocks(n.root.sharesLocks())
		return n.getAttr(reply)
	case files.Request_Which_setAttr:
		return s.setAttr(n, request, reply)
	case files.Request_Which_readLink:
		return n.readLink(reply)
	case files.Request_Which_space:
		return s.space(n.root, reply)
	case files.Request_Which_open:
		return s.answerOpen(n, request, reply)
	default:
		return s.answerName(n, request, reply)
	}
}

// changes lists what only reads, so that a request added later is refused on a read-only share.
func changes(request files.Request) bool {
	switch request.Which() {
	case files.Request_Which_lookup, files.Request_Which_getAttr, files.Request_Which_readLink, files.Request_Which_space:
		return false
	case files.Request_Which_open:
		return request.Open() != files.Access_read
	default:
		return true
	}
}

// linuxErrnos has the errors that the guest may hear of, in its numbering. Any other is EIO.
var linuxErrnos = map[unix.Errno]uint16{
	unix.EPERM: 1, unix.ENOENT: 2, unix.EIO: 5, unix.EBADF: 9, unix.EAGAIN: 11, unix.ENOMEM: 12, unix.EACCES: 13, unix.EBUSY: 16,
	unix.EEXIST: 17, unix.EXDEV: 18, unix.ENOTDIR: 20, unix.EISDIR: 21, unix.EINVAL: 22, unix.ENFILE: 23,
	unix.EMFILE: 24, unix.ETXTBSY: 26, unix.EFBIG: 27, unix.ENOSPC: 28, unix.EROFS: 30, unix.EMLINK: 31,
	unix.ENAMETOOLONG: 36, unix.ENOLCK: 37, unix.ENOTEMPTY: 39, unix.ELOOP: 40, unix.EOPNOTSUPP: 95, unix.ESTALE: 116, unix.EDQUOT: 122,
}

func linuxErrno(err error) uint16 {
	if errno, _ := errors.AsType[unix.Errno](err); linuxErrnos[errno] != 0 || err == nil {
		return linuxErrnos[errno]
	}
	return linuxErrnos[unix.EIO]
}
