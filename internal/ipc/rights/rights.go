// Package rights receives descriptors with only the calls that the jails of vmmd and netd have.
package rights

import (
	"cmp"
	"errors"
	"io"
	"os"
	"syscall"
)

// Receive reads into buffer, and returns too the descriptors that came, up to about most. There are fewer if we have no room for them.
func Receive(socket *os.File, buffer []byte, most int) (n int, files []int, _ error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	size, attached := 0, make([]byte, syscall.CmsgSpace(4*most))
	waitErr := raw.Read(func(fd uintptr) bool {
		n, size, _, _, err = syscall.Recvmsg(int(fd), buffer, attached, 0)
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err = cmp.Or(waitErr, err); err != nil {
		return 0, nil, err
	} else if n == 0 {
		return 0, nil, io.EOF
	}
	return n, Parse(attached[:size]), nil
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
