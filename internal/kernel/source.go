package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"quoll/internal/readfile"
)

// A Source is a Debian package or a kernel image, read into memory but not parsed.
type Source struct {
	path string
	Data []byte
}

// ReadSource reads a Debian package, a kernel image, or the image in a directory where a package has been unpacked.
func ReadSource(path string) (Source, error) {
	images, _ := fs.Glob(os.DirFS(path), ImagePrefix+"*") // Glob fails only for a malformed pattern.
	if len(images) == 1 {
		path = filepath.Join(path, images[0])
	} else if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > MaxPackage) {
		return Source{}, fmt.Errorf("give a package, a kernel, or a folder with one boot/vmlinuz-*; it has %d",
			len(images))
	}
	data, err := readfile.Regular(path, MaxPackage)
	if cause := errors.Unwrap(err); cause != nil {
		return Source{}, cause // The caller names the path.
	}
	return Source{path: path, Data: data}, err
}

// EachModuleFile visits the files of the modules that go with a kernel image, if it has any. They are in lib/modules
// beside the image or one directory up. Each name is of the form modules/RELEASE/PATH.
func (s Source) EachModuleFile(release string, visit func(name string, data []byte) error) error {
	for _, place := range []string{"../lib", "../usr/lib", "lib"} {
		lib := filepath.Join(filepath.Dir(s.path), place)
		err := fs.WalkDir(os.DirFS(lib), "modules/"+release, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := readfile.Regular(filepath.Join(lib, name), MaxModule)
			if err != nil {
				return err
			}
			return visit(name, data)
		})
		if !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
