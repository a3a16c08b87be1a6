package attach

import (
	"bufio"
	"io"
)

// Ctrl-P and then Ctrl-Q are Docker's keys for leaving a command that runs on.
const (
	ctrlP = 0x10
	ctrlQ = 0x11
)

// detachReader passes keys on until it reads those two, and then closes detached.
// It holds a Ctrl-P back until the next key comes.
type detachReader struct {
	keys     *bufio.Reader
	detached chan<- struct{}
}

// Read waits for one key, and adds those that have come with it.
func (d *detachReader) Read(buffer []byte) (int, error) {
	n := 0
	for n < len(buffer) {
		// The keys before a Ctrl-P are returned first, since reading that may wait.
		if n > 0 && (d.keys.Buffered() == 0 || d.nextIs(ctrlP)) {
			break
		}
		key, err := d.keys.ReadByte()
		if err != nil {
			return n, err
		}
		if key == ctrlP && d.nextIs(ctrlQ) {
			close(d.detached)
			return 0, io.EOF
		}
		buffer[n] = key
		n++
	}
	return n, nil
}

// nextIs waits for the next key, and leaves it unread.
func (d *detachReader) nextIs(key byte) bool {
	next, err := d.keys.Peek(1)
	return err == nil && next[0] == key
}
