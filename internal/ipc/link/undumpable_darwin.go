package link

import "golang.org/x/sys/unix"

// Undumpable shuts debuggers out of this process. Call it before receiving a key.
func Undumpable() error { return unix.PtraceDenyAttach() }
