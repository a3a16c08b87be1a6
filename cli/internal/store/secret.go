package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"quoll/cli/internal/keytext"
)

// A record of the first version holds its value. One of the second names an item in the keyring.
const fileSecretVersion, secretVersion = 1, 2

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
	value, err := keytext.Clean("the value of "+name, value)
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

// Secret returns a stored value, without any invisible marks that were stored with it.
func (h *Home) Secret(name string) (string, error) {
	secret, err := Load[Secret](h.secretPath(name), secretVersion)
	if err != nil {
		return "", noSecret(name, err)
	}
	value := secret.Value
	if secret.Item != "" {
		if value, err = secret.fromKeyring(); err != nil {
			return "", err
		}
	}
	if value = keytext.Trim(value); value == "" {
		return "", fmt.Errorf("the stored value of %s is empty\nhint: run `quoll secret set %[1]s`", name)
	}
	return value, nil
}

// RemoveSecret deletes a stored value. It keeps the record of one that it cannot take from the keyring.
func (h *Home) RemoveSecret(name string) error {
	secret, _ := Load[Secret](h.secretPath(name), secretVersion) // One that is damaged can go too.
	if err := secret.leaveKeyring(); err != nil {
		return fmt.Errorf("%w\nhint: run this where the keyring is unlocked", err)
	}
	if err := os.Remove(h.baseURLPath(name)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return noSecret(name, os.Remove(h.secretPath(name)))
}

const baseURLVersion = 1

// An agreedBaseURL is where the user last agreed that agents send a key. It outlasts a new value.
type agreedBaseURL struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
}

func (h *Home) baseURLPath(name string) string { return filepath.Join(h.secrets(), name+".base-url") }

// AgreedBaseURL is empty for a key that goes to its provider.
func (h *Home) AgreedBaseURL(name string) (string, error) {
	agreed, err := Load[agreedBaseURL](h.baseURLPath(name), baseURLVersion)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return agreed.URL, err
}

// AgreeBaseURL replaces what AgreedBaseURL returns.
func (h *Home) AgreeBaseURL(name, url string) error {
	if agreed, err := h.AgreedBaseURL(name); err == nil && agreed == url {
		return nil
	}
	return Save(h, h.baseURLPath(name), agreedBaseURL{Version: baseURLVersion, URL: url})
}

// Secrets lists the stored secrets, by name.
func (h *Home) Secrets() ([]Secret, error) { return loadAll[Secret](h.secrets(), secretVersion) }
