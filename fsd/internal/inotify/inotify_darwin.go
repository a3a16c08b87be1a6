package inotify

import "errors"

// A Watcher cannot be made on macOS. The guest then caches only briefly, and its own watchers are not woken.
type Watcher struct{}

// New fails with errors.ErrUnsupported.
func New() (*Watcher, error) { return nil, errors.ErrUnsupported }

// Add fails with errors.ErrUnsupported.
func (*Watcher) Add(int, int) (int, error) { return 0, errors.ErrUnsupported }

// Remove does nothing.
func (*Watcher) Remove(int) {}

// Wait fails with errors.ErrUnsupported.
func (*Watcher) Wait() error { return errors.ErrUnsupported }

// Events returns none.
func (*Watcher) Events() []Event { return nil }

// SeesEveryChange is always false.
func SeesEveryChange(int) bool { return false }
