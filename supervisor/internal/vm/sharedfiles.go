package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/internal/spawn"
	"quoll/schemas/control"
	"quoll/schemas/plan"
)

// This file serves the single files that a VM shares. The supervisor keeps their directories, so that fsd can follow
// a file that is replaced, and still reach nothing beside it. The bytes are the guest's, and are never parsed.

// A sharedFile is a name in an open directory.
type sharedFile struct {
	plan.SharedFile
	dir *os.File
}

// takeSharedFiles takes their directories out of the files that fsd is given.
func (v *VM) takeSharedFiles() {
	v.files[fsd] = slices.DeleteFunc(v.files[fsd], func(file spawn.File) bool {
		if file.Name != "file-folder" {
			return false
		}
		v.sharedFiles = append(v.sharedFiles, sharedFile{v.plan.SharedFiles[len(v.sharedFiles)], file.File})
		return true
	})
}

func (p parentServer) UseFile(_ context.Context, call control.FsdParent_useFile) error {
	message, err := call.Args().Use()
	if err != nil {
		return err
	}
	use, err := control.FileUseCodec.Extract(message)
	if err != nil {
		return err
	}
	if int(use.File) >= len(p.vm.sharedFiles) || use.Size > control.MaxFileData {
		return errors.New("there is no such shared file, or the read is too long")
	}
	result, err := p.vm.sharedFiles[use.File].use(use)
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		result.Errno = uint16(cmp.Or(errno, syscall.EIO))
	}
	results := struct{ Result control.FileResult }{result}
	return setResults(call.AllocResults, control.FsdParent_useFile_Results_TypeID, results)
}

func (f sharedFile) use(use control.FileUse) (control.FileResult, error) {
	file, err := f.open(use.Action)
	if err != nil {
		return control.FileResult{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return control.FileResult{}, syscall.ENOENT
	}
	var result control.FileResult
	switch use.Action {
	case control.FileAction_read:
		result.Data, err = io.ReadAll(io.NewSectionReader(file, use.Offset, int64(use.Size)))
	case control.FileAction_write:
		_, err = file.WriteAt(use.Data, use.Offset)
	case control.FileAction_append:
		_, err = file.Write(use.Data)
	case control.FileAction_truncate:
		err = file.Truncate(use.Offset)
	case control.FileAction_sync:
		err = file.Sync()
	}
	result.Mode, result.Size, result.Modified = uint32(info.Mode().Perm()), info.Size(), info.ModTime().UnixNano()
	return result, err
}

// open follows no link, and does not block, whatever has taken the file's place.
func (f sharedFile) open(action control.FileAction) (*os.File, error) {
	flags := unix.O_RDONLY
	if action != control.FileAction_read {
		//guard:read-only-files
		if !f.Writable {
			return nil, syscall.EROFS
		}
		flags = unix.O_WRONLY
	}
	if action == control.FileAction_append {
		flags |= unix.O_APPEND
	}
	const always = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Openat(int(f.dir.Fd()), f.Name, flags|always, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Name), nil
}
