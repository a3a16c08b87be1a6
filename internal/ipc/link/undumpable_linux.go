package link

import "golang.org/x/sys/unix"

// Undumpable shuts debuggers and the user's other processes out of this one. Call it before
// receiving a key.
func Undumpable() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
