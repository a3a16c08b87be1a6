// Package secretstore keeps the user's keys, in the system's keyring or in files that only the user can read.
// It trusts the user's own state, and puts no value in an error.
package secretstore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/cli/internal/keyinput"
	"quoll/cli/internal/store/atomicfile"
	"quoll/internal/hint"
)

// secretVersion 2 added Item, and 3 Renewal.
const secretVersion = 3

// ErrNoSecret means that no stored secret has that name.
var ErrNoSecret = errors.New("there is no stored secret named")

// The places where a secret's value can be, as --store names them.
const (
	InKeyring = "keyring"
	InFile    = "file"

	// Anywhere prefers the keyring, unless QUOLL_HOME is set, and falls back to a file.
	Anywhere = "auto"
)

// A Secret is the record of a stored key. It has either the Value, or the name of the keyring's Item that has it.
type Secret struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	Value   string    `json:"value,omitempty"`
	Item    string    `json:"item,omitempty"`
	Set     time.Time `json:"set"`

	// Renewal is nil for a key that does not expire.
	Renewal *Renewal `json:"renewal,omitempty"`
}

// An Entry is what is to be stored of a key.
type Entry struct {
	Value string
	// Place is InKeyring, InFile or Anywhere.
	Place   string
	Renewal *Renewal
	// RefreshToken is that of a login. It is kept on a line after the value, and no VM's process is ever given it.
	RefreshToken string
}

// Store returns the place where the value is.
func (s Secret) Store() string {
	if s.Item != "" {
		return InKeyring
	}
	return InFile
}

// A Store is a directory of secrets' records.
type Store struct {
	dir   string
	files atomicfile.Writer
}

// New returns the store in a directory that exists.
func New(dir string, files atomicfile.Writer) *Store { return &Store{dir: dir, files: files} }

func (s *Store) path(name string) string { return filepath.Join(s.dir, name+".json") }

func (s *Store) load(name string) (Secret, error) {
	return atomicfile.Load[Secret](s.path(name), secretVersion)
}

func nameIfMissing(name string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w %s", ErrNoSecret, name)
	}
	return err
}

// Secrets lists the stored secrets, by name.
func (s *Store) Secrets() ([]Secret, error) { return atomicfile.LoadAll[Secret](s.dir, secretVersion) }

// storedText returns all that is secret of a key, from its record or from the keyring.
func (s *Store) storedText(name string) (string, error) {
	secret, err := s.load(name)
	if err != nil {
		return "", nameIfMissing(name, err)
	}
	if secret.Item != "" {
		return secret.readFromKeyring()
	}
	return secret.Value, nil
}

// Secret returns a stored value, without any invisible characters that were stored with it.
func (s *Store) Secret(name string) (string, error) {
	stored, err := s.storedText(name)
	if err != nil {
		return "", err
	}
	value, _, _ := strings.Cut(keyinput.Trim(stored), "\n")
	if value == "" {
		return "", hint.Wrapf(fmt.Errorf("the stored value of %s is empty", name), "run `quoll secret set %s`", name)
	}
	return value, nil
}

// SetSecret returns a phrase that tells the user where the value went. The caller holds the secret's lock.
func (s *Store) SetSecret(name string, entry Entry) (where string, _ error) {
	value, err := keyinput.Clean("the value of "+name, entry.Value)
	if err != nil {
		return "", err
	}
	if entry.RefreshToken != "" {
		value += "\n" + entry.RefreshToken
	}
	place := entry.Place
	secret := Secret{Version: secretVersion, Name: name, Value: value, Set: time.Now().UTC(), Renewal: entry.Renewal}
	where = s.path(name) + ", which only you can read"
	prefersKeyring := place == Anywhere && os.Getenv("QUOLL_HOME") == ""
	if place == InKeyring || prefersKeyring {
		item, err := addToKeyring(name, value)
		switch {
		case err == nil:
			secret.Value = ""
			secret.Item = item
			where = "your keyring"
		case place == InKeyring:
			return "", hint.Wrap(fmt.Errorf("cannot use the keyring: %w", err), "--store file needs none")
		case !errors.Is(err, errNoKeyring):
			where += fmt.Sprintf(", since the keyring failed (%v)", err)
		}
	}

	old, _ := s.load(name) // There may be none, and one that is damaged can be replaced.
	if err := atomicfile.Save(s.files, s.path(name), secret); err != nil {
		return "", errors.Join(err, secret.removeFromKeyring())
	}
	if err := old.removeFromKeyring(); err != nil {
		where += "; " + err.Error()
	}
	return where, nil
}

// RemoveSecret deletes a stored value. If it cannot take the value from the keyring, it keeps the record.
func (s *Store) RemoveSecret(name string) error {
	secret, _ := s.load(name) // One that is damaged can be removed too.
	if err := secret.removeFromKeyring(); err != nil {
		return hint.Wrap(err, "run this where the keyring is unlocked")
	}
	if err := os.Remove(s.baseURLPath(name)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nameIfMissing(name, os.Remove(s.path(name)))
}
