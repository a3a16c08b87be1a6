package fsdclient

import (
	"cmp"
	"sync"

	"quoll/schemas/files"
)

// maxPendingNotices bounds a NoticeQueue. Past it, they all give way to one notice that everything has changed.
const maxPendingNotices = 16384

// A Notice is a files.Notice, decoded.
type Notice struct {
	What      files.What
	Dir, Node uint64
	Name      string
	Mode      uint32
}

func decodeNotice(n files.Notice) Notice {
	name, _ := n.Name() // fsd is trusted to send sound messages.
	return Notice{What: n.What(), Dir: n.Folder(), Node: n.Node(), Name: string(name), Mode: n.Mode()}
}

// A NoticeQueue passes the host's changes to one consumer. That must not be a goroutine that reads replies: to drop a
// cache, the kernel takes locks that requests hold while they wait for their replies.
type NoticeQueue struct {
	wake chan struct{}

	mu      sync.Mutex
	pending []Notice

	// pendingDone is closed once the pending notices have been dealt with. It is nil if there are none.
	// takenDone is the same for the notices that the consumer has now.
	pendingDone, takenDone chan struct{}
}

func newNoticeQueue() *NoticeQueue { return &NoticeQueue{wake: make(chan struct{}, 1)} }

func (q *NoticeQueue) add(notice Notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append(q.pending, notice)
	if len(q.pending) > maxPendingNotices {
		q.pending = []Notice{{What: files.What_everything}}
	}
	if q.pendingDone == nil {
		q.pendingDone = make(chan struct{})
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Take returns the pending notices, if any. It also says that those which it last returned have been dealt with.
func (q *NoticeQueue) Take() []Notice {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.takenDone != nil {
		close(q.takenDone)
	}
	q.takenDone = q.pendingDone
	q.pendingDone = nil
	notices := q.pending
	q.pending = nil
	return notices
}

// Wait returns when Take may have something to return.
func (q *NoticeQueue) Wait() { <-q.wake }

// CatchUp returns once the consumer has dealt with all the notices so far.
func (q *NoticeQueue) CatchUp() {
	q.mu.Lock()
	done := cmp.Or(q.pendingDone, q.takenDone)
	q.mu.Unlock()
	if done != nil {
		<-done
	}
}
