//go:build !linux

package jail

import "errors"

// Start fails closed: no jail, no VM.
func Start(Spec) (*Process, error) {
	return nil, errors.New("this release has jails only for Linux")
}
