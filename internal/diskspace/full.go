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
	quoted := err.Error()
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		words := errno.Error()
		if errors.Is(err, errno) || strings.Contains(strings.ToLower(quoted), words) {
			return true
		}
	}
	return false
}
