package vm

import "errors"

// blockWrites is never called, since Virtualization.framework does not pause a guest whose write fails.
func blockWrites(int, bool) error { return errors.ErrUnsupported }
