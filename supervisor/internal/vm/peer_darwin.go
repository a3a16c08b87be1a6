package vm

import "golang.org/x/sys/unix"

func peerHasUID(socket, uid int) bool {
	peer, err := unix.GetsockoptXucred(socket, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	return err == nil && int(peer.Uid) == uid
}
