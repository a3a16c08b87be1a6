package store

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"time"

	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
)

// sessionsName is the directory, in a VM's own, that has one for each Session.
const sessionsName = "sessions"

// A Session is an agent whose terminal stays in the guest. A process on the host, its keeper, runs it.
//
// The keeper holds the lock on the session's directory for as long as it lives. Whoever looks at the session holds a
// share of the lock on the file "viewer". The directory stays until the user has been told how the session ended.
type Session struct {
	Name string
	dir  string
}

// NewSession returns the session with its keeper's lock.
func (v VM) NewSession() (Session, *os.File, error) {
	s := v.Session(time.Now().UTC().Format("20060102-150405.000-") + rand.Text()[:4])
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return s, nil, err
	}
	lock, err := flock.Dir(s.dir, flock.Exclusive, time.Second)
	return s, lock, err
}

// Session returns the session with a name, which need not exist.
func (v VM) Session(name string) Session {
	return Session{Name: name, dir: filepath.Join(v.path(sessionsName), name)}
}

// Sessions lists them, oldest first.
func (v VM) Sessions() []Session {
	entries, _ := os.ReadDir(v.path(sessionsName)) // There may never have been one.
	var sessions []Session
	for _, entry := range entries {
		sessions = append(sessions, v.Session(entry.Name()))
	}
	return sessions
}

// IsRunning reports whether the keeper lives.
func (s Session) IsRunning() bool { return flock.IsHeld(s.dir) }

// View says that somebody looks at the session, until the file is closed.
func (s Session) View() (*os.File, error) {
	return flock.File(s.viewerPath(), flock.Shared, time.Second)
}

// IsViewed reports whether anybody does.
func (s Session) IsViewed() bool { return flock.HasHolders(s.viewerPath()) }

func (s Session) viewerPath() string { return filepath.Join(s.dir, "viewer") }

// MessagesPath names the keeper's stderr.
func (s Session) MessagesPath() string { return filepath.Join(s.dir, "messages") }

// EndPath names the file that says how the session has ended.
func (s Session) EndPath() string { return filepath.Join(s.dir, "end.json") }

// Remove is for a session that has ended.
func (s Session) Remove() error { return atomicfile.RemoveAll(s.dir) }
