package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	// A record of the first version holds its value. One of the second names an item in the keyring.
	fileSecretVersion, secretVersion = 1, 2

	// MaxSecret is more than servers take in a header.
	MaxSecret = 16 << 10
)

// ErrNoSecret means that no stored secret has that name.
var ErrNoSecret = errors.New("there is no stored secret named")

// A Secret is the record of a stored key, in a file that only the user can read.
type Secret struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	Value   string    `json:"value,omitempty"`
	Item    string    `json:"item,omitempty"`
	Set     time.Time `json:"set"`
}

// CleanSecret trims what a paste adds, and refuses what cannot go in a header.
func CleanSecret(name, value string) (string, error) {
	switch value = strings.TrimSpace(value); {
	case value == "":
		return "", fmt.Errorf("the value of %s is empty", name)
	case len(value) > MaxSecret || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return "", fmt.Errorf("the value of %s cannot go in an HTTP header: it must be one line of at most %d bytes", name, MaxSecret)
	}
	return value, nil
}

func (h *Home) secretPath(name string) string { return filepath.Join(h.secrets(), name+".json") }

func noSecret(name string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w %s", ErrNoSecret, name)
	}
	return err
}

// The places where a secret's value can be.
const (
	InKeyring = "keyring"
	InFile    = "file"
	Anywhere  = "auto"
)

// Store says where the value is.
func (s Secret) Store() string {
	if s.Item != "" {
		return InKeyring
	}
	return InFile
}

// SetSecret stores a value, and says where. With QUOLL_HOME, only a request for it uses the keyring.
func (h *Home) SetSecret(name, value, place string) (where string, _ error) {
	value, err := CleanSecret(name, value)
	if err != nil {
		return "", err
	}
	path := h.secretPath(name)
	secret := Secret{Version: fileSecretVersion, Name: name, Value: value, Set: time.Now().UTC()}
	where = path + ", which only you can read"
	if place == InKeyring || place == Anywhere && os.Getenv("QUOLL_HOME") == "" {
		switch item, err := addToKeyring(name, value); {
		case err == nil:
			secret.Version, secret.Value, secret.Item, where = secretVersion, "", item, "your keyring"
		case place == InKeyring:
			return "", fmt.Errorf("cannot use the keyring: %w\nhint: --store file needs none", err)
		case !errors.Is(err, errNoKeyring):
			where += fmt.Sprintf(", since the keyring failed (%v)", err)
		}
	}
	old, _ := Load[Secret](path, secretVersion) // There may be none.
	if err := Save(h, path, secret); err != nil {
		return "", errors.Join(err, secret.leaveKeyring())
	}
	if err := old.leaveKeyring(); err != nil {
		where += "; " + err.Error()
	}
	return where, nil
}

// Secret returns a stored value.
func (h *Home) Secret(name string) (string, error) {
	secret, err := Load[Secret](h.secretPath(name), secretVersion)
	if err == nil && secret.Item != "" {
		return secret.fromKeyring()
	}
	return secret.Value, noSecret(name, err)
}

// RemoveSecret deletes a stored value. It keeps the record of one that it cannot take from the keyring.
func (h *Home) RemoveSecret(name string) error {
	secret, _ := Load[Secret](h.secretPath(name), secretVersion) // One that is damaged can go too.
	if err := secret.leaveKeyring(); err != nil {
		return fmt.Errorf("%w\nhint: run this where the keyring is unlocked", err)
	}
	return noSecret(name, os.Remove(h.secretPath(name)))
}

// Secrets lists the stored secrets, by name.
func (h *Home) Secrets() ([]Secret, error) { return loadAll[Secret](h.secrets(), secretVersion) }
