package journal

import "os"

// maxFileSize is where a file is renamed to NAME.1, so it never takes more than twice this.
const maxFileSize = 8 << 20

// A File is the path of a bounded file of lines. It may have one writer at a time.
type File string

// Write adds whole lines.
func (f File) Write(lines []byte) (int, error) {
	var size int64
	if info, err := os.Stat(string(f)); err == nil {
		if size = info.Size(); size+int64(len(lines)) >= maxFileSize {
			_ = os.Rename(string(f), string(f)+".1") // If not, the next line tries again.
		}
	}
	out, err := os.OpenFile(string(f), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer out.Close()
	var last [1]byte
	if n, _ := out.ReadAt(last[:], size-1); n == 1 && last[0] != '\n' {
		lines = append([]byte{'\n'}, lines...) // End a line that a crash or a full disk tore, so that it spoils no other.
	}
	return out.Write(lines)
}
