package vm

import "golang.org/x/sys/unix"

func peerHasUID(socket, uid int) bool {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == uid
}
