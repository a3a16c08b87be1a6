package attach

import (
	"bufio"
	"io"
)

// Docker's keys for leaving a command that runs on.
const ctrlP, ctrlQ = 0x10, 0x11

// A detacher passes keys on until it reads those two. It holds the first back until the next key comes.
type detacher struct {
	keys     *bufio.Reader
	detached chan struct{}
}

func (d *detacher) Read(p []byte) (n int, err error) {
	for n < len(p) && (n == 0 || d.keys.Buffered() > 0) {
		if next, _ := d.keys.Peek(1); n > 0 && next[0] == ctrlP {
			break
		} else if p[n], err = d.keys.ReadByte(); err != nil {
			return n, err
		} else if p[n] == ctrlP {
			if next, _ := d.keys.Peek(1); string(next) == string(rune(ctrlQ)) {
				close(d.detached)
				return 0, io.EOF
			}
		}
		n++
	}
	return n, nil
}
