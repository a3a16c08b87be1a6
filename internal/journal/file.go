package journal

import (
	"os"

	"quoll/internal/vmdir"
)

// maxFileSize is where a file is rotated, so it and its rotated copy never take more than twice this.
const maxFileSize = 8 << 20

// A File is the path of a bounded file of lines. It may have one writer at a time.
type File string

// Write appends whole lines. The oldest are lost at the second rotation after them.
func (f File) Write(lines []byte) (int, error) {
	if f.size()+int64(len(lines)) >= maxFileSize {
		_ = f.rotate() // If this fails, the next write tries again.
	}
	return f.append(lines)
}

// makeRoom rotates the file if one more line may not fit, and first condenses what that would lose.
// It returns how many lines are gone. If it fails, none is, and the next line tries again.
func (f File) makeRoom(classify classifier) (leftOut int, _ error) {
	if f.size()+maxStoredLine < maxFileSize {
		return 0, nil
	}
	leftOut, err := f.condense(classify)
	if err != nil {
		return 0, err
	}
	return leftOut, f.rotate()
}

func (f File) rotate() error { return os.Rename(string(f), string(f)+vmdir.RotatedSuffix) }

// size is zero for a file that does not exist yet.
func (f File) size() int64 {
	info, err := os.Stat(string(f))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (f File) append(lines []byte) (int, error) {
	out, err := os.OpenFile(string(f), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer out.Close()
	var last [1]byte
	if _, err := out.ReadAt(last[:], f.size()-1); err == nil && last[0] != '\n' {
		// A crash or a full disk has torn the last line. End it, so that it spoils no other.
		lines = append([]byte{'\n'}, lines...)
	}
	return out.Write(lines)
}
