package sparse

import (
	"errors"
	"os"
)

// reflink always fails: macOS can clone only into a file that does not exist yet.
func reflink(_, _ *os.File) error { return errors.ErrUnsupported }
