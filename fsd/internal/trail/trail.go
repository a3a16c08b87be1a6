// Package trail keeps open the directories on the way to a guest's last change, since the next is mostly beside it.
// It saves opening them, and no check: each walk looks every name up again, and takes a kept descriptor only if the
// name still leads to that directory. It distrusts the directories, which others may move between any two calls.
package trail

import (
	"errors"

	"quoll/fsd/internal/tree"
)

// errOtherDevice is for a file system that is mounted in the share, whose inode numbers may not tell files apart.
var errOtherDevice = errors.New("it is on another file system")

// A Trail is for one share, and for one walk at a time.
type Trail struct {
	device    uint64
	steps     []step
	isWalking bool

	// reached is how many steps the current walk has taken.
	reached int

	// removed has the descriptors that CloseLater has yet to close.
	removed []int
}

// A step is an open directory. While it is open, no other file can have its ID.
type step struct {
	name string
	fd   int
	id   tree.FileID
}

// New returns a Trail for a local file system.
func New(device uint64) *Trail { return &Trail{device: device} }

// Begin reports whether a walk may use the Trail, and then End must follow. It is false for a nil Trail.
func (t *Trail) Begin() bool {
	if t == nil || t.isWalking {
		return false
	}
	t.isWalking = true
	t.reached = 0
	return true
}

// Next is OpenDirToRead for the walk's next directory, whose descriptor is the Trail's. If it fails, the walk must
// go on without the Trail.
func (t *Trail) Next(e tree.Entry) (int, error) {
	if !t.stillLeadsTo(e) {
		t.closeFrom(t.reached)
		if err := t.open(e); err != nil {
			return tree.NoFD, err
		}
	}
	t.reached++
	return t.steps[t.reached-1].fd, nil
}

func (t *Trail) stillLeadsTo(e tree.Entry) bool {
	if t.reached == len(t.steps) || t.steps[t.reached].name != e.Name {
		return false
	}
	stat, err := e.Stat()
	//guard:kept-directories $ || true
	return err == nil && stat.ID() == t.steps[t.reached].id
}

func (t *Trail) open(e tree.Entry) error {
	fd, err := e.OpenDirToRead()
	if err != nil {
		return err
	}
	stat, err := tree.Fstat(fd)
	if err == nil && stat.Device() != t.device {
		err = errOtherDevice
	}
	if err != nil {
		tree.Close(fd)
		return err
	}
	t.steps = append(t.steps, step{name: e.Name, fd: fd, id: stat.ID()})
	return nil
}

// End closes the directories that the walk did not reach, which it may have removed.
func (t *Trail) End() {
	t.closeFrom(t.reached)
	t.isWalking = false
}

// IsEmpty reports whether nothing is open. It is true for a nil Trail.
func (t *Trail) IsEmpty() bool { return t == nil || len(t.steps)+len(t.removed) == 0 }

// Clear closes every descriptor. It must not come during a walk.
func (t *Trail) Clear() {
	if t != nil {
		t.closeFrom(0)
		tree.Close(t.removed...)
		t.removed = nil
	}
}

func (t *Trail) closeFrom(first int) {
	for _, s := range t.steps[first:] {
		tree.Close(s.fd)
	}
	t.steps = t.steps[:first]
}
