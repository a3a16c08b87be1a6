package store

import (
	"errors"
	"os"
)

// clone always fails: macOS can clone only into a file that does not exist yet.
func clone(_, _ *os.File) error { return errors.ErrUnsupported }
