package secretstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/zalando/go-keyring"

	"quoll/internal/hint"
)

const (
	keyringService = "quoll"

	// keyringTimeout leaves the user time to unlock a keyring, and bounds the wait where nobody can.
	keyringTimeout = 2 * time.Minute
)

var errNoKeyring = errors.New("this session has no keyring")

// withKeyring bounds a call to the keyring. It never lets the library start a session bus of its own.
func withKeyring(call func() (string, error)) (string, error) {
	if runtime.GOOS != "darwin" && os.Getenv("DBUS_SESSION_BUS_ADDRESS") == "" {
		return "", errNoKeyring
	}
	var value string
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-time.After(keyringTimeout):
		return "", errors.New("the keyring was not unlocked")
	}
}

// addToKeyring makes a new item, so that the old one stays whole until a record names this one.
func addToKeyring(name, value string) (item string, _ error) {
	return withKeyring(func() (string, error) {
		item := name + "-" + rand.Text()[:8]
		return item, keyring.Set(keyringService, item, value)
	})
}

func (s Secret) readFromKeyring() (string, error) {
	value, err := withKeyring(func() (string, error) { return keyring.Get(keyringService, s.Item) })
	if err != nil {
		return "", hint.Wrapf(fmt.Errorf("cannot read %s from the keyring: %w", s.Name, err),
			"unlock the keyring, or set it again; `quoll secret set --store file %s` needs none", s.Name)
	}
	return value, nil
}

// removeFromKeyring removes the secret's item, if it has one.
func (s Secret) removeFromKeyring() error {
	if s.Item == "" {
		return nil
	}
	_, err := withKeyring(func() (string, error) { return "", keyring.Delete(keyringService, s.Item) })
	if err != nil && !errors.Is(err, keyring.ErrNotFound) {
		return fmt.Errorf("a value of %s is still in the keyring, as %s: %w", s.Name, s.Item, err)
	}
	return nil
}
