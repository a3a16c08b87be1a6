package main

import (
	"archive/tar"
	"bytes"
	"cmp"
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

var triplets = map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}

// A base is the built-in image in the making. It gathers its errors.
type base struct {
	packages, libraries string
	archive             *tar.Writer
	linked              map[string]bool
	errs                []error
}

func writeBase(packages string, to install.Installation) error {
	var tarball bytes.Buffer
	b := &base{packages: packages, libraries: "lib/" + triplets[to.GuestArchitecture()], archive: tar.NewWriter(&tarball), linked: map[string]bool{}}
	b.addLayout()
	b.addBusyBox()
	// BusyBox's wget runs openssl if it can. Its own TLS verifies no certificate, and Debian 12's
	// names no signature algorithm, which credd and many servers refuse.
	b.addProgram("bin/openssl")
	b.addCertificates()
	if err := errors.Join(append(b.errs, b.archive.Close())...); err != nil {
		return err
	}
	return publish(to.BaseImage(), func(disk *os.File) error { return tar2ext4.Convert(&tarball, disk) })
}

func (b *base) add(header tar.Header, data []byte) {
	header.Size = int64(len(data))
	err := b.archive.WriteHeader(&header)
	if err == nil {
		_, err = b.archive.Write(data)
	}
	b.errs = append(b.errs, err)
}

func (b *base) link(name, target string) {
	b.add(tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target, Mode: 0o777}, nil)
}

// find allows for packages from before and after everything moved under /usr.
func (b *base) find(name string) string {
	if _, err := os.Stat(filepath.Join(b.packages, name)); err == nil {
		return filepath.Join(b.packages, name)
	}
	return filepath.Join(b.packages, "usr", name)
}

func (b *base) addLayout() {
	for folder := range strings.FieldsSeq(". dev etc home mnt proc root run sys usr var") {
		b.add(tar.Header{Name: folder, Typeflag: tar.TypeDir, Mode: 0o755}, nil)
	}
	for _, folder := range []string{"tmp", "var/tmp"} {
		b.add(tar.Header{Name: folder, Typeflag: tar.TypeDir, Mode: 0o1777}, nil)
	}
	for _, folder := range []string{"bin", "sbin", "usr/sbin"} {
		b.link(folder, "/usr/bin")
	}
	b.link("lib", "usr/lib")
	// Where programs look for the loader.
	if b.libraries == "lib/"+triplets["arm64"] {
		b.link("usr/lib/ld-linux-aarch64.so.1", triplets["arm64"]+"/ld-linux-aarch64.so.1")
	} else {
		b.link("lib64", "usr/"+b.libraries)
	}
	b.add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/sh\n"))
	b.add(tar.Header{Name: "etc/group", Mode: 0o644}, []byte("root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"))
}

// addProgram adds a program or library, and the libraries that it links.
func (b *base) addProgram(name string) {
	if b.linked[name] {
		return
	}
	b.linked[name] = true
	data, readErr := os.ReadFile(b.find(name))
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		b.errs = append(b.errs, fmt.Errorf("%s: %w", name, errors.Join(readErr, err)))
		return
	}
	b.add(tar.Header{Name: path.Join("usr", name), Mode: 0o755}, data)
	needed, err := object.ImportedLibraries()
	b.errs = append(b.errs, err)
	for _, library := range needed {
		b.addProgram(path.Join(b.libraries, library))
	}
}

func (b *base) addBusyBox() {
	b.addProgram("bin/busybox")
	// It may be another architecture's, so its sorted table of names is read and it is not run.
	program, err := os.ReadFile(b.find("bin/busybox"))
	_, table, found := strings.Cut(string(program), "[\x00[[\x00")
	if table, _, _ = strings.Cut(table, "\x00zcat\x00"); !found || len(table) > 1<<13 {
		b.errs = append(b.errs, cmp.Or(err, errors.New("found no table of programs in BusyBox")))
		return
	}
	for _, applet := range append(strings.Split(table, "\x00"), "[", "[[", "zcat") {
		if applet != "busybox" {
			b.link(path.Join("usr/bin", applet), "busybox")
		}
	}
}

func (b *base) addCertificates() {
	names, _ := filepath.Glob(filepath.Join(b.packages, "usr/share/ca-certificates/mozilla/*.crt"))
	if names == nil {
		b.errs = append(b.errs, errors.New("the packages hold no CA certificates"))
	}
	var bundle []byte
	for _, name := range names {
		certificate, err := os.ReadFile(name)
		bundle, b.errs = append(append(bundle, bytes.TrimSpace(certificate)...), '\n'), append(b.errs, err)
	}
	b.add(tar.Header{Name: "etc/ssl/certs/ca-certificates.crt", Mode: 0o644}, bundle)
	b.link("usr/lib/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")
}
