package relay

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"syscall"

	"quoll/netd/internal/nic"
)

// What a connection can pin in netd falls as there are more of them, and one that is idle holds no buffer.
const (
	// Only so many copies at once get a large buffer. The others make do.
	maxLargeBuffers, largeBuffer, smallBuffer = 64, 64 << 10, 4 << 10
	// fixedBuffer is for a reader that cannot say when it has data. credd's streams are few.
	fixedBuffer = 16 << 10
	// crowd is how many connections a guest has before new ones get the least.
	crowd = 128
)

// windowFor returns what netstack may hold, in each direction, for a connection that is opened beside so many others.
func windowFor(others int) int64 {
	switch {
	case others < 16:
		return nic.MaxBuffer
	case others < crowd:
		return 32 << 10
	}
	return 8 << 10
}

var largeBuffers struct {
	sync.Mutex
	free [][]byte
	made int
}

func takeBuffer() (buffer []byte) {
	b := &largeBuffers
	b.Lock()
	defer b.Unlock()
	if last := len(b.free) - 1; last >= 0 {
		buffer, b.free = b.free[last], b.free[:last]
		return buffer
	} else if b.made == maxLargeBuffers {
		return make([]byte, smallBuffer)
	}
	b.made++
	return make([]byte, largeBuffer)
}

func returnBuffer(buffer []byte) {
	if cap(buffer) == largeBuffer {
		largeBuffers.Lock()
		defer largeBuffers.Unlock()
		largeBuffers.free = append(largeBuffers.free, buffer[:largeBuffer])
	}
}

func copyAll(to io.Writer, from io.Reader) error {
	switch from := from.(type) {
	case guestConn:
		return copyPieces(to, from.nextPiece)
	case syscall.Conn:
		raw, err := from.SyscallConn()
		if err != nil {
			return err
		}
		return copyPieces(to, func() ([]byte, error) { return nextPiece(raw) })
	}
	// The wrappers hide ReadFrom and WriteTo, which would reach for system calls that the jail lacks.
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, fixedBuffer))
	return err
}

// copyPieces gives back each buffer that next has taken.
func copyPieces(to io.Writer, next func() ([]byte, error)) error {
	for {
		piece, err := next()
		if len(piece) > 0 {
			_, err = to.Write(piece)
		}
		if returnBuffer(piece); errors.Is(err, io.EOF) && len(piece) == 0 {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// nextPiece holds no buffer while it waits.
func nextPiece(socket syscall.RawConn) (piece []byte, err error) {
	waitErr := socket.Read(func(fd uintptr) bool {
		var n int
		buffer := takeBuffer()
		for n, err = syscall.Read(int(fd), buffer); errors.Is(err, syscall.EINTR); {
			n, err = syscall.Read(int(fd), buffer)
		}
		if n > 0 {
			piece = buffer[:n]
		} else if returnBuffer(buffer); err == nil {
			err = io.EOF
		}
		return !errors.Is(err, syscall.EAGAIN)
	})
	return piece, cmp.Or(waitErr, err)
}
