// Package rights receives descriptors over Unix sockets (SCM_RIGHTS), and reads the messages of handoff.capnp that come
// with them. It makes only the calls that the jails of vmmd and netd allow, and trusts no sender.
package rights

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// Receive reads into buffer, and also returns the descriptors that came, up to about maxFiles. There are fewer if this
// process has no room for them.
func Receive(socket *os.File, buffer []byte, maxFiles int) (n int, files []int, _ error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	attached := make([]byte, syscall.CmsgSpace(4*maxFiles))
	var attachedSize int
	var receiveErr error
	err = raw.Read(func(fd uintptr) bool {
		n, attachedSize, _, _, receiveErr = syscall.Recvmsg(int(fd), buffer, attached, 0)
		return !errors.Is(receiveErr, syscall.EAGAIN)
	})
	switch {
	case err != nil:
		return 0, nil, err
	case receiveErr != nil:
		return 0, nil, receiveErr
	case n == 0:
		return 0, nil, io.EOF
	default:
		return n, Parse(attached[:attachedSize]), nil
	}
}

// Parse returns the descriptors in the control messages that recvmsg has written.
func Parse(attached []byte) []int {
	messages, _ := syscall.ParseSocketControlMessage(attached) // The kernel made them, so they are well formed.
	var all []int
	for _, message := range messages {
		if fds, err := syscall.ParseUnixRights(&message); err == nil {
			all = append(all, fds...)
		}
	}
	return all
}
