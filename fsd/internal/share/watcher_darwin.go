package share

import "errors"

// On macOS nothing is watched, so the guest caches only briefly and its watchers are not woken.
type watcher struct{}

func newWatcher() (*watcher, error)        { return nil, errors.ErrUnsupported }
func (*watcher) add(int, int) (int, error) { return 0, errors.ErrUnsupported }
func (*watcher) remove(int)                {}
func (*watcher) wait() error               { return errors.ErrUnsupported }
func (*watcher) events() []event           { return nil }
func seesEveryChange(int) bool             { return false }
