// Package readfile reads whole files, each up to a limit. Any path may turn out to be huge, a
// device or a pipe, so the host's programs use this in place of os.ReadFile and io.ReadAll.
package readfile

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// The limits for the common kinds of file.
const (
	// MaxSettings is for what people type: TOML files, and other programs' configuration.
	MaxSettings = 1 << 20
	// MaxSystem is for files in /proc and /sys, and Quoll's own short notes.
	MaxSystem = 16 << 20
	// MaxCertificates is about forty times a distribution's bundle of CAs.
	MaxCertificates = 8 << 20
)

// TooLargeError refuses a file that is over its limit.
type TooLargeError struct {
	Name  string
	Limit int64
}

func (e *TooLargeError) Error() string {
	limit := fmt.Sprintf("%d bytes", e.Limit)
	if e.Limit%(1<<20) == 0 {
		limit = fmt.Sprintf("%d MiB", e.Limit>>20)
	}
	return fmt.Sprintf("%s is larger than %s, the limit for such a file; check that it is the right one, or shorten it",
		e.Name, limit)
}

// Regular reads a file that cannot block. It refuses a pipe and any device but /dev/null.
func Regular(path string, limit int64) ([]byte, error) {
	file, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return whole(file, limit)
}

// OpenRegular opens what Regular would read, for a caller that keeps only part of it in memory.
func OpenRegular(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() && !isNull(info) {
		err = fmt.Errorf("%s is not a regular file; put one in its place, or remove it", path)
	}
	if err != nil {
		_ = file.Close() // Nothing was written.
		return nil, err
	}
	return file, nil
}

func isNull(info fs.FileInfo) bool {
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}

// whole does not start on a file whose size is known to be over the limit.
func whole(file *os.File, limit int64) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Mode().IsRegular() && info.Size() > limit {
		return nil, &TooLargeError{file.Name(), limit}
	}
	return collect(file, file.Name(), limit, min(info.Size(), limit))
}

// All reads a stream to its end. The name is for the refusal.
func All(stream io.Reader, name string, limit int64) ([]byte, error) {
	return collect(stream, name, limit, 0)
}

func collect(stream io.Reader, name string, limit, expected int64) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	size, err := data.ReadFrom(io.LimitReader(stream, limit+1))
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, &TooLargeError{name, limit}
	}
	return data.Bytes(), nil
}
