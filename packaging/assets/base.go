package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"quoll/internal/install"
)

// triplets are the names of Debian's library directories, by architecture.
var triplets = map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}

// An imageBuilder collects the files of the built-in image.
type imageBuilder struct {
	packages     string // the directory where the packages are unpacked
	architecture string
	entries      []imageEntry
	programs     map[string]bool // the programs and libraries that have been added
}

type imageEntry struct {
	header tar.Header
	data   []byte
}

func writeBaseImage(packages string, to install.Installation) error {
	b := &imageBuilder{packages: packages, architecture: to.GuestArchitecture(), programs: map[string]bool{}}
	b.addLayout()
	if err := b.addBusyBox(); err != nil {
		return err
	}
	// BusyBox's wget runs openssl if it can. Its own TLS verifies no certificate, and Debian 12's
	// names no signature algorithm, which credd and many servers refuse.
	if err := b.addProgram("bin/openssl"); err != nil {
		return err
	}
	// Over ssh, rsync needs itself at the other end.
	if err := b.addProgram("bin/rsync"); err != nil {
		return err
	}
	if err := b.addCertificates(); err != nil {
		return err
	}
	tarball, err := b.tarball()
	if err != nil {
		return err
	}
	return publish(to.BaseImage(), func(disk *os.File) error { return tar2ext4.Convert(tarball, disk) })
}

func (b *imageBuilder) tarball() (*bytes.Buffer, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, entry := range b.entries {
		if err := archive.WriteHeader(&entry.header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(entry.data); err != nil {
			return nil, err
		}
	}
	return &out, archive.Close()
}

func (b *imageBuilder) addFile(name string, mode int64, data []byte) {
	header := tar.Header{Name: name, Mode: mode, Size: int64(len(data))}
	b.entries = append(b.entries, imageEntry{header: header, data: data})
}

func (b *imageBuilder) addDir(name string, mode int64) {
	b.entries = append(b.entries, imageEntry{header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: mode}})
}

func (b *imageBuilder) addSymlink(name, target string) {
	header := tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target, Mode: 0o777}
	b.entries = append(b.entries, imageEntry{header: header})
}

// readPackaged reads a file from packages that were made either before or after everything moved under /usr.
func (b *imageBuilder) readPackaged(name string) ([]byte, error) {
	if data, err := os.ReadFile(filepath.Join(b.packages, name)); err == nil {
		return data, nil
	}
	return os.ReadFile(filepath.Join(b.packages, "usr", name))
}

func (b *imageBuilder) libraryDir() string { return "lib/" + triplets[b.architecture] }

func (b *imageBuilder) addLayout() {
	for dir := range strings.FieldsSeq(". dev etc home mnt proc root run sys usr var") {
		b.addDir(dir, 0o755)
	}
	for _, dir := range []string{"tmp", "var/tmp"} {
		b.addDir(dir, 0o1777)
	}
	for _, dir := range []string{"bin", "sbin", "usr/sbin"} {
		b.addSymlink(dir, "/usr/bin")
	}
	b.addSymlink("lib", "usr/lib")
	// These links are where programs look for the dynamic loader.
	if b.architecture == "arm64" {
		b.addSymlink("usr/lib/ld-linux-aarch64.so.1", triplets["arm64"]+"/ld-linux-aarch64.so.1")
	} else {
		b.addSymlink("lib64", "usr/"+b.libraryDir())
	}
	b.addFile("etc/passwd", 0o644, []byte("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/sh\n"))
	b.addFile("etc/group", 0o644, []byte("root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"))
}

// addProgram adds a program or library, and the libraries that it links.
func (b *imageBuilder) addProgram(name string) error {
	if b.programs[name] {
		return nil
	}
	b.programs[name] = true
	data, err := b.readPackaged(name)
	if err != nil {
		return err
	}
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	b.addFile(path.Join("usr", name), 0o755, data)
	libraries, err := object.ImportedLibraries()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, library := range libraries {
		if err := b.addProgram(path.Join(b.libraryDir(), library)); err != nil {
			return err
		}
	}
	return nil
}

func (b *imageBuilder) addBusyBox() error {
	if err := b.addProgram("bin/busybox"); err != nil {
		return err
	}
	program, err := b.readPackaged("bin/busybox")
	if err != nil {
		return err
	}
	applets, err := busyBoxApplets(program)
	if err != nil {
		return err
	}
	for _, applet := range applets {
		if applet != "busybox" {
			b.addSymlink(path.Join("usr/bin", applet), "busybox")
		}
	}
	return nil
}

// busyBoxApplets reads the sorted table of names in the program. It cannot run the program to ask, since that may be
// for another architecture.
func busyBoxApplets(program []byte) ([]string, error) {
	const maxTable = 8 << 10
	_, table, found := strings.Cut(string(program), "[\x00[[\x00")
	table, _, _ = strings.Cut(table, "\x00zcat\x00")
	if !found || len(table) > maxTable {
		return nil, errors.New("found no table of programs in BusyBox")
	}
	return append(strings.Split(table, "\x00"), "[", "[[", "zcat"), nil
}

func (b *imageBuilder) addCertificates() error {
	names, err := filepath.Glob(filepath.Join(b.packages, "usr/share/ca-certificates/mozilla/*.crt"))
	if err != nil || len(names) == 0 {
		return errors.New("the packages hold no CA certificates")
	}
	var bundle []byte
	for _, name := range names {
		certificate, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		bundle = append(bundle, bytes.TrimSpace(certificate)...)
		bundle = append(bundle, '\n')
	}
	b.addFile("etc/ssl/certs/ca-certificates.crt", 0o644, bundle)
	b.addSymlink("usr/lib/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")
	return nil
}
