package kernel

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"quoll/internal/readfile"
)

const (
	imagePrefix = "boot/vmlinuz-"
	debMagic    = "!<arch>\n"

	// maxPackage is several times the largest kernel package, unpacked.
	maxPackage = 2 << 30
	// maxModule is above the largest driver with its debugging symbols.
	maxModule = 1 << 30
)

// Read takes a Debian package, a folder in which one has been unpacked, or a kernel's own file.
// The modules of the last, if it has any, are in lib/modules beside it or one folder up.
func Read(name string) (*Kernel, error) {
	if images, _ := fs.Glob(os.DirFS(name), imagePrefix+"*"); len(images) == 1 {
		name = filepath.Join(name, images[0])
	} else if info, err := os.Stat(name); err == nil && (!info.Mode().IsRegular() || info.Size() > maxPackage) {
		return nil, fmt.Errorf("give a package, a kernel, or a folder with one boot/vmlinuz-*; it has %d", len(images))
	}
	data, err := readfile.Regular(name, maxPackage)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err)
	} else if bytes.HasPrefix(data, []byte(debMagic)) {
		return readDeb(data)
	}
	image, release, err := unpack(data)
	if err != nil {
		return nil, err
	}
	files := Files{imagePrefix: image}
	for _, place := range []string{"../lib", "../usr/lib", "lib"} {
		folder := filepath.Join(filepath.Dir(name), place)
		err = fs.WalkDir(os.DirFS(folder), "modules/"+release, func(file string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				files[file], err = readfile.Regular(filepath.Join(folder, file), maxModule)
			}
			return err
		})
		if !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return New(files)
}

// readDeb finds the data among the members of an ar archive.
func readDeb(deb []byte) (*Kernel, error) {
	const headSize = 60
	for rest := deb[len(debMagic):]; len(rest) > headSize; {
		size, err := strconv.Atoi(strings.TrimSpace(string(rest[48:58])))
		if err != nil || size < 0 || size > len(rest)-headSize {
			break
		} else if bytes.HasPrefix(rest, []byte("data.tar")) {
			files, err := readTar(rest[headSize : headSize+size])
			if err != nil {
				return nil, fmt.Errorf("the package is damaged: %w", err)
			}
			return New(files)
		}
		rest = rest[min(len(rest), headSize+size+size%2):]
	}
	return nil, errors.New("the package is cut short")
}

func readTar(data []byte) (Files, error) {
	plain, err := decompress(data)
	if err != nil {
		plain = bytes.NewReader(data)
	}
	for files, archive := (Files{}), tar.NewReader(io.LimitReader(plain, maxPackage)); ; {
		header, err := archive.Next()
		if err == nil && header.Typeflag == tar.TypeReg {
			files[path.Clean(header.Name)], err = readfile.All(archive, header.Name, maxPackage)
		}
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
	}
}

//go:embed apt.sh
var aptScript string

// Fetch has apt download Debian's newest kernel and check its signature. It works in folder.
func Fetch(ctx context.Context, folder, architecture string) (*Kernel, error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return nil, errors.New("this host has no apt\n" +
			"hint: install apt, dpkg, debootstrap and Debian's archive keys, or give a Debian package to `quoll kernel import`")
	}
	deb := filepath.Join(folder, "kernel.deb")
	cmd := exec.CommandContext(ctx, "/bin/sh", "-euc", aptScript+`download_kernel "$1"`, "sh", deb)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "TMPDIR="+folder, "guest_arch="+architecture), os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("apt could not fetch a kernel (%v)", err) //nolint:errorlint // Its status is not ours.
	}
	return Read(deb)
}
