// Package templatestore caches guests that were saved before they had a command, a share or a key, so that a VM can be
// restored instead of booted. Losing a template costs only time, so nothing here is synced.
//
// Only the user can write a template. The package guards against damage, not against an attacker.
package templatestore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
)

const (
	templateVersion = 1
	recordName      = "template.json"

	// maxTemplates bounds the space that they take, at about 110 MB each. The least recently used goes first.
	maxTemplates = 6

	// retryAfter is how long a failure to make a template is remembered, since its cause may pass.
	retryAfter = time.Hour
)

// ErrNoTemplate means that making a template for that key has failed lately, so it is not worth another try yet.
var ErrNoTemplate = errors.New("no template can be made")

// A Store is a directory that has a directory for each template, named by its key.
type Store struct {
	dir   string
	files atomicfile.Writer
}

// New returns the store in a directory, which is made with the first template.
func New(dir string, files atomicfile.Writer) *Store { return &Store{dir: dir, files: files} }

func (s *Store) path(key string) string { return filepath.Join(s.dir, key) }

// A Template is the open files of a saved guest.
type Template struct {
	State *os.File

	// RAM is empty unless the guest's memory is kept apart from the state.
	RAM *os.File

	// Disk is empty unless the guest has mounted its root. A VM that is restored must then have a copy of it.
	Disk *os.File
}

// A record has either the stamp of a template's files, or the reason why there are none.
type record struct {
	Version int    `json:"version"`
	Stamp   string `json:"stamp"`
	Failure string `json:"failure,omitempty"`
}

func (r record) write(dir string) error {
	r.Version = templateVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordName), data, 0o600)
}

func openFiles(dir string, flag int) (Template, error) {
	state, err := os.OpenFile(filepath.Join(dir, "state"), flag, 0o600)
	if err != nil {
		return Template{}, err
	}
	ram, err := os.OpenFile(filepath.Join(dir, "ram"), flag, 0o600)
	if err != nil {
		return Template{}, errors.Join(err, state.Close())
	}
	disk, err := os.OpenFile(filepath.Join(dir, "disk"), flag, 0o600)
	if err != nil {
		return Template{}, errors.Join(err, state.Close(), ram.Close())
	}
	return Template{State: state, RAM: ram, Disk: disk}, nil
}

// Close closes its files.
func (t Template) Close() {
	_ = t.State.Close()
	_ = t.RAM.Close()
	_ = t.Disk.Close()
}

// stamp tells whether the files have been changed. What a crash may have torn is never used, since a key is for one
// boot of the host.
func (t Template) stamp() (string, error) {
	var stamp string
	for _, file := range []*os.File{t.State, t.RAM, t.Disk} {
		info, err := file.Stat()
		if err != nil {
			return "", err
		}
		stamp += fmt.Sprintf("%d@%d;", info.Size(), info.ModTime().UnixNano())
	}
	return stamp, nil
}

// Template opens a template for reading. It fails with ErrNoTemplate or os.ErrNotExist, and removes a damaged one.
func (s *Store) Template(key string) (Template, error) {
	template, err := openChecked(s.path(key))
	if errors.Is(err, ErrNoTemplate) {
		return Template{}, err
	}
	if err != nil {
		s.RemoveTemplate(key)
		return Template{}, os.ErrNotExist
	}
	_ = os.Chtimes(s.path(key), time.Time{}, time.Now()) // If this fails, the template is only pruned sooner.
	return template, nil
}

func openChecked(dir string) (Template, error) {
	stored, err := atomicfile.Load[record](filepath.Join(dir, recordName), templateVersion)
	if err != nil {
		return Template{}, err
	}
	if stored.Failure != "" {
		if info, err := os.Stat(dir); err == nil && time.Since(info.ModTime()) < retryAfter {
			return Template{}, ErrNoTemplate
		}
		return Template{}, errors.New(stored.Failure)
	}
	template, err := openFiles(dir, os.O_RDONLY)
	if err != nil {
		return Template{}, err
	}
	if stamp, err := template.stamp(); err != nil || stamp != stored.Stamp {
		template.Close()
		return Template{}, errors.New("the template is damaged")
	}
	return template, nil
}

// BuildTemplate stores the template whose empty files write fills. write may use the scratch directory, other than its
// entry "new". BuildTemplate fails at once if another command is building one.
func (s *Store) BuildTemplate(key string, write func(*atomicfile.Scratch, Template) error) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	lock, err := flock.Dir(s.dir, flock.Exclusive, 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	scratch, err := s.files.NewScratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()

	dir := scratch.Path("new")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	template, err := openFiles(dir, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer template.Close()
	if err := write(scratch, template); err != nil {
		return err
	}
	if err := template.seal(dir); err != nil {
		return err
	}
	s.prune(maxTemplates - 1)
	return os.Rename(dir, s.path(key))
}

// seal makes the finished files read-only, and writes their record.
func (t Template) seal(dir string) error {
	stamp, err := t.stamp()
	if err != nil {
		return err
	}
	if err := errors.Join(t.State.Chmod(0o400), t.Disk.Chmod(0o400)); err != nil {
		return err
	}
	// Under root the hypervisor runs as nobody, and must open this file. Its directory keeps it private.
	if err := t.RAM.Chmod(0o444); err != nil {
		return err
	}
	return record{Stamp: stamp}.write(dir)
}

// GiveUpTemplate records why a key is to have no template for a while. If it cannot, the next start tries again.
func (s *Store) GiveUpTemplate(key string, cause error) {
	s.RemoveTemplate(key)
	if os.Mkdir(s.path(key), 0o700) == nil {
		_ = record{Failure: cause.Error()}.write(s.path(key))
	}
}

// RemoveTemplate removes a template, if it can. That does nothing to the VMs that were restored from it.
func (s *Store) RemoveTemplate(key string) { _ = os.RemoveAll(s.path(key)) }

// RemoveTemplates removes them all.
func (s *Store) RemoveTemplates() {
	s.prune(0)
	s.RemoveTemplate(missesName)
}

// prune removes all but the most recently used templates. What it misses goes the next time.
func (s *Store) prune(keep int) {
	entries, _ := os.ReadDir(s.dir)
	var all []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.IsDir() {
			all = append(all, info)
		}
	}
	slices.SortFunc(all, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range all[min(len(all), keep):] {
		s.RemoveTemplate(old.Name())
	}
}
