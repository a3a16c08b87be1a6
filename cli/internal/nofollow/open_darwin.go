package nofollow

import "golang.org/x/sys/unix"

// openToSearch needs leave to list the directory, since macOS has no O_PATH.
const openToSearch = unix.O_RDONLY
