package history

import (
	"crypto/sha256"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// ErrFull means that a change cannot be recorded, and so must not be made. Nothing is ever dropped to make room.
var ErrFull = errors.New("the checkpoint is full")

// A Recorder records changes in a history's newest checkpoint. A nil Recorder records nothing.
//
// A change is recorded in three steps: Track each path that it may affect, or TrackContents of its file; Keep what it
// may destroy; and afterwards tell each Name how it went and call Done.
type Recorder struct {
	dir   int
	limit int64

	number int
	log    *log // nil until the checkpoint has a change
}

// NewRecorder returns a Recorder that puts up to limit bytes in each checkpoint.
func NewRecorder(dir int, limit int64) *Recorder { return &Recorder{dir: dir, limit: limit} }

// NewRecorderFor returns a Recorder with no limit, for one checkpoint.
func NewRecorderFor(dir, number int) (*Recorder, error) {
	l, err := newLog(dir, number)
	return &Recorder{dir: tree.NoFD, limit: 1 << 62, number: number, log: l}, err
}

// Refresh moves on to the newest checkpoint. It must come before a change, and not between the steps of one.
func (r *Recorder) Refresh() {
	if r == nil || r.log == nil || r.dir == tree.NoFD {
		return
	}
	// Old checkpoints are removed in order, so if the next has come and gone, this one has gone too.
	exists := func(number int) bool { return tree.Entry{Dir: r.dir, Name: strconv.Itoa(number)}.Exists() }
	if exists(r.number+1) || !exists(r.number) {
		r.Close()
	}
}

// Close ends the log. A later change starts another.
func (r *Recorder) Close() {
	if r.log != nil {
		r.log.close()
		r.log = nil
	}
}

func (r *Recorder) openLog() (*log, error) {
	if r.log != nil {
		return r.log, nil
	}
	numbers, err := checkpoints(r.dir)
	if err != nil {
		return nil, err
	}
	if len(numbers) == 0 {
		return nil, unix.ENOENT
	}
	r.number = numbers[len(numbers)-1]
	r.log, err = newLog(r.dir, r.number)
	return r.log, err
}

// A Name is a path during one change, with the file that it has. A nil Name ignores every call.
type Name struct {
	log   *log
	limit int64
	file  *file

	// These are unset for a file whose path is not known.
	path  string
	key   pathKey
	state *nameState
}

type pathKey [16]byte

type nameState struct {
	at            int64
	before, after *file
	hostEdited    bool
	isChanging    bool
}

// Track notes what a path has, which is nil for nothing, before it may get something else.
func (r *Recorder) Track(path []string, stat *tree.Stat) (*Name, error) {
	if r == nil {
		return nil, nil
	}
	const isChanging = true
	n, err := r.track(path, stat, isChanging)
	if err != nil || n.state.isChanging {
		return n, err
	}
	n.state.isChanging = true
	if err := n.log.saveName(n.state, n.path); err != nil {
		n.state.isChanging = false
		return nil, ErrFull
	}
	return n, nil
}

// TrackContents notes a file before it is changed in place. The path is nil for an open file that cannot be found.
func (r *Recorder) TrackContents(path []string, stat *tree.Stat) (*Name, error) {
	if r == nil {
		return nil, nil
	}
	const isChanging = false
	n, err := r.track(path, stat, isChanging)
	if err != nil {
		return nil, err
	}
	changing := *n.file
	changing.IsChanging = true
	if stat.Kind() == tree.File && (stat.Nlink > 1 || path == nil) {
		changing.HasOtherNames = true
	}
	if err := n.log.saveFile(&changing); err != nil {
		return nil, ErrFull
	}
	*n.file = changing
	return n, nil
}

// track marks a record that it adds if isChanging is set, which saves a second write.
func (r *Recorder) track(path []string, stat *tree.Stat, isChanging bool) (*Name, error) {
	l, err := r.openLog()
	if err != nil {
		return nil, ErrFull
	}
	n := &Name{log: l, limit: r.limit}
	if path != nil {
		n.path = strings.Join(path, "/")
		sum := sha256.Sum256([]byte(n.path))
		n.key = pathKey(sum[:len(n.key)])
		n.state = l.names[n.key]
	}
	if n.isAsLeft(stat) {
		return n, nil
	}
	if l.used() >= r.limit || len(l.names) >= maxRecords || len(l.files) >= maxRecords {
		return nil, ErrFull
	}
	n.file, err = l.adopt(stat)
	if err != nil {
		return nil, ErrFull
	}
	if path == nil {
		return n, nil
	}
	state := nameState{at: noPlace, before: n.file, after: n.file, isChanging: isChanging}
	if n.state != nil {
		state.at = n.state.at
		state.hostEdited = true
	}
	if err := l.saveName(&state, n.path); err != nil {
		return nil, ErrFull
	}
	n.state = &state
	l.names[n.key] = n.state
	return n, nil
}

// isAsLeft reports whether the file is as the guest last left it. If so, it sets n.file.
func (n *Name) isAsLeft(stat *tree.Stat) bool {
	if n.path != "" && n.state == nil {
		return false
	}
	if n.state != nil && n.state.after.stamp() == StampOf(stat) {
		n.file = n.state.after
		return true
	}
	if n.state != nil && n.state.after != nil && n.state.after.First == (Stamp{}) &&
		IsRefreshed(n.path, n.state.after.Last, StampOf(stat)) {
		n.file = n.state.after
		return true
	}
	// Where the host ignores letter case, the guest may have left it by another spelling.
	n.file = n.log.leftAs(stat)
	if n.file != nil {
		n.set(n.file)
	}
	return n.file != nil
}

// Changed notes that the file has been changed in place, and is now as stat says.
func (n *Name) Changed(stat *tree.Stat) {
	if n != nil {
		n.file.Last = StampOf(stat)
		n.unmarkFile()
	}
}

func (n *Name) unmarkFile() {
	n.file.IsChanging = false
	_ = n.log.saveFile(n.file) // If this fails, it is as if fsd had been killed.
}

// Created notes that the path has a file that the guest has just made.
func (n *Name) Created(stat *tree.Stat) {
	if n == nil {
		return
	}
	if created, err := n.log.addFile(stat, fileRecord{Last: StampOf(stat)}); err == nil {
		n.set(created)
	}
}

// TakeFile notes that the path has the file which another had when that was tracked.
func (n *Name) TakeFile(from *Name) {
	if n != nil {
		n.set(from.file)
	}
}

// Vacated notes that the path has nothing.
func (n *Name) Vacated() {
	if n != nil {
		n.set(nil)
	}
}

// Unlinked notes that the file has lost this name. stat describes it as it was.
func (n *Name) Unlinked(stat *tree.Stat) {
	if n == nil || n.file == nil || stat.Nlink > 1 && stat.Kind() != tree.Dir {
		return
	}
	delete(n.log.files, stat.ID())
	n.file.isGone = true
}

func (n *Name) set(after *file) {
	if n.state == nil {
		return
	}
	n.state.after = after
	if !n.state.isChanging { // Otherwise Done saves it.
		n.saveName()
	}
}

func (n *Name) saveName() {
	_ = n.log.saveName(n.state, n.path) // If this fails, it is as if fsd had been killed.
}

// Done ends the change, and frees the records that say nothing. So files that come and go take no space.
func (n *Name) Done() {
	if n == nil {
		return
	}
	if n.file != nil && n.file.IsChanging {
		n.unmarkFile()
	}
	if n.state != nil && n.log.names[n.key] == n.state {
		n.endName()
	}
	if f := n.file; f != nil && f.isGone && f.First == (Stamp{}) && f.at != noPlace {
		n.log.free(f.at, fileSize)
		f.at = noPlace
	}
}

func (n *Name) endName() {
	state := n.state
	switch {
	case state.before == state.after && !state.hostEdited && !state.after.isChanged():
		n.log.free(state.at, nameSize(n.path))
		delete(n.log.names, n.key)
	case state.isChanging:
		state.isChanging = false
		n.saveName()
	}
}
