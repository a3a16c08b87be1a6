package journal

import (
	"os"

	"quoll/internal/vmdir"
)

// maxFileSize is where a file is renamed to NAME.1, so the two never take more than twice this.
const maxFileSize = 8 << 20

// A File is the path of a bounded file of lines. It may have one writer at a time.
type File string

// Write adds whole lines. The oldest are lost in time.
func (f File) Write(lines []byte) (int, error) {
	if f.size()+int64(len(lines)) >= maxFileSize {
		_ = os.Rename(string(f), string(f)+".1") // If not, the next line tries again.
	}
	return f.add(lines)
}

// makeRoom rotates the file if one more line may not fit, and first condenses what that would lose.
// It returns how many lines are gone. If it fails, none is, and the next line tries again.
func (f File) makeRoom(classify classifier) (leftOut int, err error) {
	if f.size()+maxStoredLine < maxFileSize {
		return 0, nil
	}
	leftOut, err = condense(string(f)+vmdir.KeptSuffix, string(f)+".1", classify)
	if err != nil {
		return 0, err
	}
	return leftOut, os.Rename(string(f), string(f)+".1")
}

func (f File) size() int64 {
	info, err := os.Stat(string(f))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (f File) add(lines []byte) (int, error) {
	out, err := os.OpenFile(string(f), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer out.Close()
	var last [1]byte
	if n, _ := out.ReadAt(last[:], f.size()-1); n == 1 && last[0] != '\n' {
		lines = append([]byte{'\n'}, lines...) // End a line that a crash or a full disk tore, so that it spoils no other.
	}
	return out.Write(lines)
}
