package journal

import (
	"os"
	"sync"
)

// maxFileSize is where a file is renamed to NAME.1, so it never takes more than twice this.
const maxFileSize = 8 << 20

// A file takes whole lines, and is bounded.
type file struct {
	mu   sync.Mutex
	path string
	out  *os.File
	size int64
}

func openFile(path string) (*file, error) {
	f := &file{path: path}
	return f, f.open()
}

func (f *file) open() (err error) {
	if f.out, err = os.OpenFile(f.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return err
	}
	info, err := f.out.Stat()
	if err != nil {
		return err
	}
	f.size = info.Size()
	var last [1]byte
	if n, _ := f.out.ReadAt(last[:], f.size-1); n == 1 && last[0] != '\n' {
		_, err = f.out.WriteString("\n") // End a line that a crash tore, so that it spoils no other.
	}
	return err
}

func (f *file) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.size+int64(len(line)) > maxFileSize {
		_ = f.out.Close()
		_ = os.Rename(f.path, f.path+".1") // If the file has been removed, a new one starts.
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	n, err := f.out.Write(line)
	f.size += int64(n)
	return n, err
}
