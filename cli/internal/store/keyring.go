package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/zalando/go-keyring"
)

const (
	keyringService = "quoll"

	// keyringPatience leaves time to unlock a keyring, and bounds the wait where nobody can.
	keyringPatience = 2 * time.Minute
)

var errNoKeyring = errors.New("this session has no keyring")

// withKeyring never lets the library start a session bus of its own.
func withKeyring(work func() (string, error)) (string, error) {
	if runtime.GOOS != "darwin" && os.Getenv("DBUS_SESSION_BUS_ADDRESS") == "" {
		return "", errNoKeyring
	}
	var value string
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-time.After(keyringPatience):
		return "", errors.New("the keyring was not unlocked")
	}
}

// addToKeyring makes a new item, so that the old one is whole until a record names this one.
func addToKeyring(name, value string) (item string, _ error) {
	return withKeyring(func() (string, error) {
		item := name + "-" + rand.Text()[:8]
		return item, keyring.Set(keyringService, item, value)
	})
}

func (s Secret) fromKeyring() (string, error) {
	value, err := withKeyring(func() (string, error) { return keyring.Get(keyringService, s.Item) })
	if err != nil {
		return "", fmt.Errorf("cannot read %s from the keyring: %w\nhint: unlock the keyring, or set it again; `quoll secret set --store file %[1]s` needs none", s.Name, err)
	}
	return value, nil
}

// leaveKeyring removes the secret's item, if it has one.
func (s Secret) leaveKeyring() error {
	if s.Item == "" {
		return nil
	}
	_, err := withKeyring(func() (string, error) { return "", keyring.Delete(keyringService, s.Item) })
	if err != nil && !errors.Is(err, keyring.ErrNotFound) {
		return fmt.Errorf("a value of %s is still in the keyring, as %s: %w", s.Name, s.Item, err)
	}
	return nil
}
