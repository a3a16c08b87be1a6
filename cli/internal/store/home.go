// Package store keeps the user's state on disk. It has VMs and what belongs to them, a file for each kind of record.
// Images, secrets, templates and histories have packages of their own below this one, and a Home has their methods.
//
// Every record has a version and is replaced whole. A record is always written in its newest version, and read in any
// that was ever released. Whether something is in use is judged by the locks that locks.go describes, and never by a
// recorded pid.
//
// Only the user can write the state, so the package trusts it, other than the disks and layers that guests write.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
	"quoll/cli/internal/store/historystore"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/store/templatestore"
	"quoll/internal/hint"
)

// These names let a Home embed several types that are all called Store.
type (
	historyStore  = historystore.Store
	imageStore    = imagestore.Store
	secretStore   = secretstore.Store
	templateStore = templatestore.Store
)

// A Home is one user's state.
type Home struct {
	*historyStore
	*imageStore
	*secretStore
	*templateStore

	data  string // the directory of what the user would miss
	state string // the directory of journals, and of notes about this host
	files atomicfile.Writer
}

// Open finds the state under QUOLL_HOME, or else in the XDG directories, and sweeps up after crashes.
func Open() (*Home, error) {
	data, dataErr := makeRoot("XDG_DATA_HOME", ".local/share")
	state, stateErr := makeRoot("XDG_STATE_HOME", ".local/state")
	if err := errors.Join(dataErr, stateErr); err != nil {
		err = fmt.Errorf("no place for Quoll's state: %w", err)
		return nil, hint.Wrap(err, "set QUOLL_HOME to a folder that you can write")
	}
	return OpenAt(data, state)
}

// OpenAt is Open, with the directories of the data and of the journals given.
func OpenAt(data, state string) (*Home, error) {
	h := &Home{data: data, state: state}
	for _, dir := range []string{h.vms(), h.secrets(), h.reviews(), h.journals()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	h.files = atomicfile.Writer{ScratchParent: h.vms()}
	h.historyStore = historystore.New(h.histories(), h.files)
	h.secretStore = secretstore.New(h.secrets(), h.files)
	h.templateStore = templatestore.New(h.templates(), h.files)
	var err error
	h.imageStore, err = imagestore.Open(h.images(), h.files, h.UsedByVMs)
	if err != nil {
		return nil, err
	}
	return h, h.Sweep()
}

// makeRoot makes one of the two top directories if it is missing, and returns its real path.
func makeRoot(xdgVariable, xdgDefault string) (string, error) {
	dir, err := findRoot(xdgVariable, xdgDefault)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func findRoot(xdgVariable, xdgDefault string) (string, error) {
	if dir := os.Getenv("QUOLL_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv(xdgVariable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "quoll"), nil
	}
	userHome, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(userHome, xdgDefault, "quoll"), nil
}

func (h *Home) vms() string       { return filepath.Join(h.data, "vms") }
func (h *Home) images() string    { return filepath.Join(h.data, "images") }
func (h *Home) volumes() string   { return filepath.Join(h.data, "volumes") }
func (h *Home) secrets() string   { return filepath.Join(h.data, "secrets") }
func (h *Home) reviews() string   { return filepath.Join(h.data, "reviews") }
func (h *Home) clones() string    { return filepath.Join(h.data, "clones") }
func (h *Home) histories() string { return filepath.Join(h.data, "histories") }
func (h *Home) templates() string { return filepath.Join(h.data, "templates") }
func (h *Home) trusted() string   { return filepath.Join(h.data, "trusted") }
func (h *Home) journals() string  { return filepath.Join(h.state, "journals") }

// PrivateDirs lists the directories that no guest may ever see.
func (h *Home) PrivateDirs() []string {
	return []string{
		h.vms(), h.images(), h.volumes(), h.secrets(), h.reviews(), h.clones(), h.templates(), h.trusted(),
		h.histories(), h.journals(),
	}
}

// DataDir returns the directory that has all of the state but the journals and the notes.
func (h *Home) DataDir() string { return h.data }

// Dirs returns the two directories that OpenAt takes.
func (h *Home) Dirs() (data, state string) { return h.data, h.state }

// ConfigPath returns where the user keeps a file of their own, which Quoll only reads.
func (h *Home) ConfigPath(name string) string {
	if os.Getenv("QUOLL_HOME") != "" {
		return filepath.Join(h.data, name)
	}
	dir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(cmp.Or(os.Getenv("HOME"), "/"), ".config")
	}
	return filepath.Join(dir, "quoll", name)
}

// NotePath returns where to keep a note about this host. Losing one costs only time.
func (h *Home) NotePath(name string) string { return filepath.Join(h.state, name) }

// Save replaces path with a JSON record, whole or not at all.
func Save[T any](h *Home, path string, record T) error { return atomicfile.Save(h.files, path, record) }

// Load reads a JSON record of any version up to newest, and refuses any other.
func Load[T any](path string, newest int) (T, error) { return atomicfile.Load[T](path, newest) }

// Replace makes path a file that only the user can read, whole or not at all.
func (h *Home) Replace(path string, write func(*os.File) error) error {
	return h.files.Replace(path, write)
}

// Scratch returns an empty directory, and a function that removes it. If the command is killed, the next one does.
func (h *Home) Scratch() (dir string, remove func(), _ error) {
	scratch, err := h.files.NewScratch()
	if err != nil {
		return "", nil, err
	}
	return scratch.Path(), scratch.Discard, nil
}

// remove deletes a file or directory, all at once as far as other commands can tell, and then the disks that only it
// used.
func (h *Home) remove(path string) error { return h.files.Remove(path, h.TryCollect) }

// Sweep removes what was left by commands that were killed, and by ephemeral VMs that have ended.
func (h *Home) Sweep() error {
	entries, err := os.ReadDir(h.vms())
	collectOnce := sync.OnceFunc(h.TryCollect)
	for _, entry := range entries {
		vm := h.vmAt(entry.Name())
		isScratch := atomicfile.IsScratch(entry.Name())
		if !isScratch && !vm.isDisposable() {
			continue
		}
		lock, err := flock.Dir(vm.Dir, flock.Exclusive, 0)
		if err != nil {
			continue // It is in use, or has gone.
		}
		if isScratch {
			collectOnce() // This comes first, since the directory is the only sign that a disk may have been left too.
		}
		if isScratch || vm.isDisposable() { // The VM may have been kept before we had its lock.
			_ = atomicfile.RemoveAll(vm.Dir) // The next command tries again.
		}
		_ = lock.Close()
	}
	return err
}
