package diskspace

import (
	"errors"
	"strings"
	"syscall"
)

// IsFull reports whether err says that a disk or a quota is full.
//
// The error may quote another program, such as git or mke2fs. All that those pass on of an errno is the C library's
// words for it, so this is the one place that reads an error's text.
func IsFull(err error) bool {
	text := strings.ToLower(err.Error()) //nolint:gocritic // See above.
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		if errors.Is(err, errno) || strings.Contains(text, errno.Error()) {
			return true
		}
	}
	return false
}
