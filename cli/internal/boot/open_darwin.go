package boot

import "golang.org/x/sys/unix"

const openToSearch = unix.O_RDONLY
