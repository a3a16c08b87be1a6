package boot

import "golang.org/x/sys/unix"

// openToSearch opens a folder that may be passed through but not listed.
const openToSearch = unix.O_PATH
