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
	secretVersion = 1

	// MaxSecret is more than servers take in a header.
	MaxSecret = 16 << 10
)

// ErrNoSecret means that no stored secret has that name.
var ErrNoSecret = errors.New("there is no stored secret named")

// A Secret is a stored key, in a file that only the user can read.
type Secret struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	Value   string    `json:"value"`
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

// SetSecret stores a value and returns the file that holds it.
func (h *Home) SetSecret(name, value string) (string, error) {
	value, err := CleanSecret(name, value)
	if err != nil {
		return "", err
	}
	return h.secretPath(name), save(h, h.secretPath(name), Secret{secretVersion, name, value, time.Now().UTC()})
}

// Secret returns a stored value.
func (h *Home) Secret(name string) (string, error) {
	secret, err := load[Secret](h.secretPath(name), secretVersion)
	return secret.Value, noSecret(name, err)
}

// RemoveSecret deletes a stored value.
func (h *Home) RemoveSecret(name string) error { return noSecret(name, os.Remove(h.secretPath(name))) }

// Secrets lists the stored secrets, by name.
func (h *Home) Secrets() ([]Secret, error) { return loadAll[Secret](h.secrets(), secretVersion) }
