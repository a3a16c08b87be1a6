package clones

import (
	"encoding/binary"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/git"
)

const (
	// A checkpoint is due once nothing has changed for pause, or after longestBurst of changes with no pause.
	pause        = 2 * time.Second
	longestBurst = time.Minute

	// maxDirty is how many changed paths are looked at one by one. Past it, looking at every file is quicker.
	maxDirty = 1000

	watchedEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB |
		unix.IN_MOVE | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
)

// A watcher notes in each tracker which of its paths may have changed. It does not watch what git ignores.
type watcher struct {
	fd      int
	watches map[int32]watch

	// hasEvents says that there has been an event since the last scan.
	hasEvents bool
}

// A watch is on a directory of a tracker's working tree, or with no tracker on one of git's own.
type watch struct {
	tracker *tracker
	dir     string
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	return &watcher{fd: fd, watches: map[int32]watch{}, hasEvents: true}, err
}

// awaitPause returns when a checkpoint is due, or the host has gone.
func (c *clone) awaitPause(gone <-chan struct{}) {
	var first, last time.Time
	for {
		select {
		case <-gone:
			return
		case <-time.After(pause / 4):
		}
		c.mu.Lock()
		changed := c.readEvents()
		hasEvents := c.watcher.hasEvents
		c.mu.Unlock()
		switch {
		case !hasEvents:
			first = time.Time{}
		case first.IsZero():
			first = time.Now()
			last = first
		case time.Since(first) > longestBurst, !changed && time.Since(last) >= pause:
			return
		case changed:
			last = time.Now()
		}
	}
}

// readEvents takes the events that wait, and reports whether there were any.
func (c *clone) readEvents() (found bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := unix.Read(c.watcher.fd, buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return found
		}
		found = true
		c.watcher.hasEvents = true
		for events := buffer[:n]; len(events) > 0; {
			// The fields of a struct inotify_event are wd, mask, cookie, len and name.
			id := int32(binary.NativeEndian.Uint32(events))
			mask := binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			c.noteEvent(id, mask, strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00"))
			events = events[end:]
		}
	}
}

func (c *clone) noteEvent(id int32, mask uint32, name string) {
	w := c.watcher.watches[id]
	switch {
	case mask&unix.IN_IGNORED != 0:
		delete(c.watcher.watches, id)
	case mask&unix.IN_Q_OVERFLOW != 0, w.tracker != nil && name == ".git":
		clear(c.trackers) // Events were lost, or a repository has come or gone.
	case w.tracker == nil, name == "", mask&unix.IN_ISDIR != 0 && mask&unix.IN_ATTRIB != 0:
		// No file of a working tree has changed.
	case name == ".gitignore", name == ".gitattributes", name == ".gitmodules", len(w.tracker.dirty) == maxDirty:
		w.tracker.missedEvents = true
	default:
		w.tracker.dirty[path.Join(w.dir, name)] = true
	}
}

// add watches a directory of a tracker's working tree.
func (w *watcher) add(t *tracker, dir string) {
	id, err := unix.InotifyAddWatch(w.fd, filepath.Join(t.Top, dir), watchedEvents)
	if err == nil {
		w.watches[int32(id)] = watch{t, dir}
	} else if errors.Is(err, unix.ENOSPC) {
		t.missedEvents = true
	}
}

// addGitDir watches enough of a git directory to hear of a commit, a stash or a new branch.
func (w *watcher) addGitDir(dir string) {
	for _, name := range []string{".", "refs", "refs/heads", "refs/tags"} {
		if id, err := unix.InotifyAddWatch(w.fd, filepath.Join(dir, name), watchedEvents); err == nil {
			w.watches[int32(id)] = watch{}
		}
	}
}

// addTrees watches some directories and all under them, but not what git ignores or another repository.
func (w *watcher) addTrees(t *tracker, level []string) error {
	for len(level) > 0 {
		ignored, err := t.ignored(level)
		if err != nil {
			return err
		}
		var next []string
		for _, dir := range level {
			if ignored[dir] || dir != "." && exists(filepath.Join(t.Top, dir, ".git")) {
				continue
			}
			w.add(t, dir)
			entries, _ := os.ReadDir(filepath.Join(t.Top, dir)) // If it has gone, its parent has an event.
			for _, entry := range entries {
				if entry.IsDir() && entry.Name() != ".git" {
					next = append(next, path.Join(dir, entry.Name()))
				}
			}
		}
		level = next
	}
	return nil
}

// addParents watches the directories above some files, which may be tracked inside an ignored one.
func (w *watcher) addParents(t *tracker, files []string) {
	done := map[string]bool{".": true}
	for _, file := range files {
		for dir := path.Dir(file); !done[dir]; dir = path.Dir(dir) {
			done[dir] = true
			w.add(t, dir)
		}
	}
}

func (t *tracker) ignored(dirs []string) (map[string]bool, error) {
	if slices.Equal(dirs, []string{"."}) {
		return nil, nil
	}
	// This command takes no literal pathspecs, so the prefix keeps a colon from starting a pattern.
	var asked []string
	for _, dir := range dirs {
		asked = append(asked, "./"+dir)
	}
	g := t.With("GIT_LITERAL_PATHSPECS=0")
	output, err := g.Pipe(git.Join(asked), "check-ignore", "-z", "--no-index", "--stdin")
	if err != nil && !git.ExitedOne(err) {
		return nil, err
	}
	ignored := map[string]bool{}
	for _, dir := range git.Split(output) {
		ignored[strings.TrimPrefix(dir, "./")] = true
	}
	return ignored, nil
}
