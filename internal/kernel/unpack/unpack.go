// Package unpack turns a distribution's kernel package into the three files that a VM boots from: the image, an
// initramfs and a disk of modules.
//
// It parses ar, tar, xz, zstd, gzip and ELF, and the package may be hostile. So it runs only in the jailed one-shot
// fsd, and at build time on packages that apt has verified. The quoll command must not link it.
package unpack

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"quoll/internal/kernel"
	"quoll/internal/readfile"
)

// debMagic starts a Debian package, which is an ar archive.
const debMagic = "!<arch>\n"

// A Kernel is a bootable image and its modules.
type Kernel struct {
	Release string
	Image   []byte

	// HasModules is true for a kernel from a package. For a bare image, the caller looks for modules to add.
	HasModules bool

	packed   map[string][]byte // the modules' files by module name, with nil for a driver that is built in
	onDemand []string          // the modules that the guest may load after it has booted
	modules  map[string]module // those that have been unpacked
}

// Files holds the contents of a package's files by their paths.
type Files map[string][]byte

// Open parses a Debian package or a kernel image.
func Open(data []byte) (*Kernel, error) {
	if bytes.HasPrefix(data, []byte(debMagic)) {
		return openPackage(data)
	}
	return openImage(data)
}

func openPackage(deb []byte) (*Kernel, error) {
	tarball, found := findDataMember(deb)
	if !found {
		return nil, errors.New("the package is cut short")
	}
	files, err := readTar(tarball)
	if err != nil {
		return nil, fmt.Errorf("the package is damaged: %w", err)
	}
	var images []string
	for name := range files {
		if strings.HasPrefix(name, kernel.ImagePrefix) {
			images = append(images, name)
		}
	}
	if len(images) != 1 {
		return nil, fmt.Errorf("expected one boot/vmlinuz-*, found %d", len(images))
	}
	k, err := openImage(files[images[0]])
	if err != nil {
		return nil, err
	}
	k.AddModules(files)
	return k, nil
}

// findDataMember returns the member of a Debian package that holds its files.
func findDataMember(deb []byte) ([]byte, bool) {
	const headerSize, sizeStart, sizeEnd = 60, 48, 58
	rest := deb[len(debMagic):]
	for len(rest) > headerSize {
		size, err := strconv.Atoi(strings.TrimSpace(string(rest[sizeStart:sizeEnd])))
		if err != nil || size < 0 || size > len(rest)-headerSize {
			break
		}
		if bytes.HasPrefix(rest, []byte("data.tar")) {
			return rest[headerSize : headerSize+size], true
		}
		padding := size % 2
		rest = rest[min(len(rest), headerSize+size+padding):]
	}
	return nil, false
}

// readTar returns the regular files of a tar archive, which may be compressed.
func readTar(data []byte) (Files, error) {
	plain, err := decompress(data)
	if err != nil {
		plain = bytes.NewReader(data)
	}
	files := Files{}
	archive := tar.NewReader(io.LimitReader(plain, kernel.MaxPackage))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		contents, err := readfile.All(archive, header.Name, kernel.MaxPackage)
		if err != nil {
			return nil, err
		}
		// The copy drops the buffer's spare room, which could double what counts against the jail's memory.
		files[path.Clean(header.Name)] = bytes.Clone(contents)
	}
}
