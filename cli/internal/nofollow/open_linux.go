package nofollow

import "golang.org/x/sys/unix"

// openToSearch opens a directory that may be passed through but not listed.
const openToSearch = unix.O_PATH
