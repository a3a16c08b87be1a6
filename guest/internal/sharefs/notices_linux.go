package sharefs

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"quoll/schemas/files"
)

const (
	// maxBacklog bounds the host's changes that wait. Past it every cache is dropped, and no more are replayed.
	maxBacklog = 16384

	// Up to smallBatch changes at once, replays may delay the dropping of caches.
	smallBatch = 32
)

// A notice is files.capnp's.
type notice struct {
	what         files.What
	folder, node uint64
	name         string
	mode         uint32
}

// A follower keeps the kernel up with the host's changes. It works apart from the wire's reader,
// since the kernel takes locks for it that requests hold while they wait for that reader.
type follower struct {
	shares []*share
	wake   chan struct{}

	mu      sync.Mutex
	pending []notice
	// behind is closed once the caches that the pending notices outdate have been dropped. It is nil if there are none.
	behind chan struct{}
	// working is the same for the notices in hand.
	working chan struct{}
}

func (f *follower) add(notices ...notice) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending = append(f.pending, notices...); len(f.pending) > maxBacklog {
		f.pending = []notice{{what: files.What_everything}}
	}
	if f.behind == nil {
		f.behind = make(chan struct{})
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// take also says that the last notices that it returned have been dealt with.
func (f *follower) take() (notices []notice) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.working != nil {
		close(f.working)
	}
	f.working, f.behind = f.behind, nil
	notices, f.pending = f.pending, nil
	return notices
}

// catchUp returns once the kernel caches nothing that the notices so far have outdated.
func (f *follower) catchUp() {
	f.mu.Lock()
	done := cmp.Or(f.behind, f.working)
	f.mu.Unlock()
	if done != nil {
		<-done
	}
}

// run does not return. Caches come first, and replays when there is nothing else to do.
func (f *follower) run() {
	runtime.LockOSThread() // Its id is what marks a replay.
	var replays []*replay
	for {
		batch := f.take()
		if len(batch) == 0 && len(replays) == 0 {
			<-f.wake
		} else if len(batch) == 0 {
			replays[0].play()
			replays = replays[1:]
		}
		if slices.ContainsFunc(batch, func(n notice) bool { return n.what == files.What_everything }) {
			for _, s := range f.shares {
				s.root.dropCaches()
			}
		}
		for _, n := range batch {
			for _, s := range f.shares {
				if r := s.follow(n, len(batch) <= smallBatch); r != nil && len(replays) < maxBacklog {
					replays = append(replays, r)
				}
			}
		}
	}
}

// follow drops what the kernel has cached of one change, and returns what is left to replay of it.
func (s *share) follow(n notice, hasTime bool) *replay {
	folder := s.known(n.folder)
	if folder == nil || n.name != "" && folder.holdsPrivately(n.name) {
		return nil
	} else if n.name == "" {
		_ = folder.NotifyContent(-1, 0) // Here and below, the kernel may have forgotten it.
		return nil
	}
	// This name is nothing's, but the kernel first waits for any look-up there that may bring old news.
	_ = folder.NotifyEntry("\x01")
	r := &replay{notice: n, in: folder}
	old, now := folder.GetChild(n.name), s.known(n.node)
	if n.what == files.What_made || n.what == files.What_replaced || n.what == files.What_removed {
		if now != nil && old == now.EmbeddedInode() && now.IsDir() {
			r.what = files.What_attributes // Whoever is in that folder must not lose it, even for a moment.
		} else {
			if old != nil && !old.IsDir() && hasTime && n.what != files.What_made {
				r.removeCached()
			}
			_ = folder.NotifyEntry(n.name)
			folder.RmChild(n.name)
		}
		folder.dropListing()
	}
	if now != nil {
		now.outdate(0)
	}
	if old != nil && (now == nil || old != now.EmbeddedInode()) {
		old.Operations().(*node).outdate(-1)
	}
	return r
}

// dropCaches leaves folders their names, which the kernel checks again when their attributes are stale.
// Asking for those has a new fsd watch the folder.
func (n *node) dropCaches() {
	_ = n.NotifyEntry("\x01") // As in follow.
	n.dropListing()
	for name := range n.takeAbsent() {
		if n.GetChild(name) == nil {
			_ = n.NotifyEntry(name)
		}
	}
	for name, inode := range n.Children() {
		switch child := inode.Operations().(*node); {
		case child.private || child.phantom:
		case child.IsDir() && child.stillThere():
			child.dropCaches()
		default:
			_ = n.NotifyEntry(name)
			child.outdate(0)
		}
	}
}

func (n *node) stillThere() bool {
	_, errno := n.ask(again, func(r files.Request, _ uint32) error { r.SetGetAttr(); return nil })
	return errno != syscall.ESTALE
}
