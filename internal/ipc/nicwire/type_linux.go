package nicwire

import "syscall"

// SocketType is that of the wire.
const SocketType = syscall.SOCK_SEQPACKET
