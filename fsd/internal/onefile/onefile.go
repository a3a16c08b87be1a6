// Package onefile reaches a share that is a single file. To follow a file that an editor replaces, one needs its
// directory, which may be the user's home. So fsd does not get that, and asks the supervisor for each use of the file.
// It trusts the supervisor, which enforces what may be written.
package onefile

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/schemas/control"
)

// A File is one of the supervisor's shared files.
type File struct {
	Supervisor control.FsdParent
	Index      uint8
	Writable   bool
}

func (f *File) use(use control.FileUse) (control.FileResult, error) {
	use.File = f.Index
	future, release := f.Supervisor.UseFile(context.Background(), func(params control.FsdParent_useFile_Params) error {
		message, err := params.NewUse()
		if err != nil {
			return err
		}
		return control.FileUseCodec.Insert(message, use)
	})
	defer release()
	message, err := future.Result().Struct()
	if err != nil {
		return control.FileResult{}, err
	}
	result, err := control.FileResultCodec.Extract(message)
	if err == nil && result.Errno != 0 {
		err = unix.Errno(result.Errno)
	}
	result.Data = slices.Clone(result.Data)
	return result, err
}

// Stat returns the file's state, and no data.
func (f *File) Stat() (control.FileResult, error) { return f.use(control.FileUse{}) }

// Read fills a buffer as far as the file goes, and returns that part of it.
func (f *File) Read(buffer []byte, offset int64) ([]byte, error) {
	done := 0
	for piece := range slices.Chunk(buffer, int(control.MaxFileData)) {
		result, err := f.use(control.FileUse{Offset: offset + int64(done), Size: uint32(len(piece))})
		if err != nil {
			return nil, err
		}
		done += copy(piece, result.Data)
		if len(result.Data) < len(piece) {
			break
		}
	}
	return buffer[:done], nil
}

// Write writes all of data at an offset.
func (f *File) Write(data []byte, offset int64) error {
	return f.write(control.FileAction_write, data, offset)
}

// Append writes all of data at the file's end.
func (f *File) Append(data []byte) error { return f.write(control.FileAction_append, data, 0) }

func (f *File) write(action control.FileAction, data []byte, offset int64) error {
	for piece := range slices.Chunk(data, int(control.MaxFileData)) {
		if _, err := f.use(control.FileUse{Action: action, Offset: offset, Data: piece}); err != nil {
			return err
		}
		offset += int64(len(piece))
	}
	return nil
}

// Truncate sets the file's size.
func (f *File) Truncate(size int64) error {
	_, err := f.use(control.FileUse{Action: control.FileAction_truncate, Offset: size})
	return err
}

// Sync is fsync.
func (f *File) Sync() error {
	if !f.Writable {
		return nil
	}
	_, err := f.use(control.FileUse{Action: control.FileAction_sync})
	return err
}
