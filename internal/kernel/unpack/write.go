package unpack

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
	"github.com/cavaliergopher/cpio"
)

type cpioEntry struct {
	name string
	mode cpio.FileMode
	data []byte
}

// Initramfs returns a cpio archive of the modules to boot with. If guest is not nil, the archive has that program as
// /init. Such archives can be joined end to end.
func (k *Kernel) Initramfs(guest []byte) ([]byte, error) {
	if driver := k.MissingDriver(); driver != "" {
		return nil, fmt.Errorf("this kernel has no %s driver", driver)
	}
	bootModules, err := k.bootModules()
	if err != nil {
		return nil, err
	}
	withVsock, err := k.appendInLoadOrder(bootModules, vsockDriver)
	if err != nil {
		return nil, err
	}
	var entries []cpioEntry
	if guest != nil {
		entries = append(entries, cpioEntry{"init", cpio.TypeReg | 0o755, guest})
	}
	bootDir := "modules/" + k.Release
	vsockDir := bootDir + "/vsock"
	for _, dir := range []string{"modules", bootDir, vsockDir} {
		entries = append(entries, cpioEntry{dir, cpio.TypeDir | 0o755, nil})
	}
	for i, name := range withVsock {
		dir := bootDir
		if i >= len(bootModules) {
			dir = vsockDir
		}
		file := fmt.Sprintf("%s/%02d-%s.ko", dir, i, name) // The guest loads them in the order of their names.
		entries = append(entries, cpioEntry{file, cpio.TypeReg | 0o644, k.modules[name].data})
	}
	return cpioArchive(entries)
}

// bootModules returns the modules that every guest loads, in order.
func (k *Kernel) bootModules() ([]string, error) {
	names := slices.Clone(optionalDrivers)
	for _, driver := range requiredDrivers {
		names = append(names, driver.name)
	}
	var list []string
	for _, name := range names {
		var err error
		list, err = k.appendInLoadOrder(list, name)
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

func cpioArchive(entries []cpioEntry) ([]byte, error) {
	var out bytes.Buffer
	archive := cpio.NewWriter(&out)
	for _, entry := range entries {
		header := &cpio.Header{Name: entry.name, Mode: entry.mode, Size: int64(len(entry.data))}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(entry.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}

// ModulesDisk returns an ext4 disk of the modules that the guest loads on demand. Each line of the file "index" on it
// has a module's name or an alias pattern, and then the files to load.
func (k *Kernel) ModulesDisk() ([]byte, error) {
	var index bytes.Buffer
	files := Files{}
	for _, name := range k.onDemand {
		list, err := k.appendInLoadOrder(nil, name)
		if err != nil {
			return nil, err
		}
		for _, needed := range list {
			files[needed] = k.modules[needed].data
		}
		for _, pattern := range append([]string{name}, k.modules[name].aliases...) {
			fmt.Fprintln(&index, pattern, strings.Join(list, " "))
		}
	}
	files["index"] = index.Bytes()
	tarball, err := tarArchive(files)
	if err != nil {
		return nil, err
	}
	var disk memoryFile
	err = tar2ext4.Convert(tarball, &disk)
	return disk.data, err
}

func tarArchive(files Files) (io.Reader, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	return &out, archive.Close()
}

// A memoryFile is a seekable file in memory. The ext4 writer seeks, which the jail does not allow on a real file.
type memoryFile struct {
	data   []byte
	offset int
}

func (f *memoryFile) Read(p []byte) (int, error) {
	if f.offset >= len(f.data) {
		return 0, io.EOF
	}
	n := copy(p, f.data[f.offset:])
	f.offset += n
	return n, nil
}

func (f *memoryFile) Write(p []byte) (int, error) {
	if missing := f.offset + len(p) - len(f.data); missing > 0 {
		f.data = append(f.data, make([]byte, missing)...)
	}
	f.offset += copy(f.data[f.offset:], p)
	return len(p), nil
}

func (f *memoryFile) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += int64(f.offset)
	case io.SeekEnd:
		offset += int64(len(f.data))
	}
	if offset < 0 {
		return 0, fmt.Errorf("cannot seek to %d", offset)
	}
	f.offset = int(offset)
	return offset, nil
}
