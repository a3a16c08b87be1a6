// Command setup makes what Quoll's share folder holds, from unpacked distribution packages.
// It runs at build time, on files that the package manager has verified.
package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"quoll/cli/internal/install"
	"quoll/cli/internal/kernel"
)

func main() {
	packages := flag.String("packages", "", "the unpacked kernel, BusyBox and CA packages")
	guest := flag.String("guest", "", "the guest program")
	prefix := flag.String("prefix", "", "the installation to fill")
	flag.Parse()
	log.SetFlags(0)
	to := install.At(*prefix)
	if err := errors.Join(writeKernel(*packages, *guest, to), writeBase(*packages, to)); err != nil {
		log.Fatal(err)
	}
}

// publish replaces a file whole, since a running VM may have the old one open. Anyone may read it,
// because under root the hypervisor runs as nobody.
func publish(name string, write func(*os.File) error) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := os.Create(name + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}

func content(data []byte) func(*os.File) error {
	return func(file *os.File) error {
		_, err := file.Write(data)
		return err
	}
}

func writeKernel(packages, guest string, to install.Installation) error {
	k, err := kernel.Read(os.DirFS(packages))
	if err != nil {
		return err
	}
	program, err := os.ReadFile(guest)
	if err != nil {
		return err
	}
	initramfs, err := k.Initramfs(program)
	if err != nil {
		return err
	}
	return errors.Join(
		publish(to.Kernel(), content(k.Image)),
		publish(to.Initramfs(), content(initramfs)),
		publish(filepath.Join(filepath.Dir(to.Kernel()), "release"), content([]byte(k.Release+"\n"))),
	)
}

func writeBase(packages string, to install.Installation) error {
	busybox, _ := filepath.Glob(filepath.Join(packages, "bin/busybox"))
	if busybox == nil {
		busybox = []string{filepath.Join(packages, "usr/bin/busybox")}
	}
	program, readErr := os.ReadFile(busybox[0])
	applets, listErr := exec.CommandContext(context.Background(), busybox[0], "--list").Output()
	errs := []error{readErr, listErr}

	var bundle []byte
	certificates, _ := filepath.Glob(filepath.Join(packages, "usr/share/ca-certificates/mozilla/*.crt"))
	if certificates == nil {
		errs = append(errs, errors.New("the packages hold no CA certificates"))
	}
	for _, name := range certificates {
		certificate, err := os.ReadFile(name)
		bundle, errs = append(append(bundle, bytes.TrimSpace(certificate)...), '\n'), append(errs, err)
	}

	var tarball bytes.Buffer
	archive := tar.NewWriter(&tarball)
	add := func(header tar.Header, data string) {
		header.Size = int64(len(data))
		err := archive.WriteHeader(&header)
		if err == nil {
			_, err = archive.Write([]byte(data))
		}
		errs = append(errs, err)
	}
	for folder := range strings.FieldsSeq(". dev etc etc/ssl etc/ssl/certs home mnt proc root run sys usr usr/bin var") {
		add(tar.Header{Name: folder, Typeflag: tar.TypeDir, Mode: 0o755}, "")
	}
	for _, folder := range []string{"tmp", "var/tmp"} {
		add(tar.Header{Name: folder, Typeflag: tar.TypeDir, Mode: 0o1777}, "")
	}
	for _, folder := range []string{"bin", "sbin", "usr/sbin"} {
		add(tar.Header{Name: folder, Typeflag: tar.TypeSymlink, Linkname: "/usr/bin", Mode: 0o777}, "")
	}
	add(tar.Header{Name: "usr/bin/busybox", Mode: 0o755}, string(program))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			add(tar.Header{Name: path.Join("usr/bin", applet), Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}, "")
		}
	}
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/sh\n")
	add(tar.Header{Name: "etc/group", Mode: 0o644}, "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n")
	add(tar.Header{Name: "etc/ssl/certs/ca-certificates.crt", Mode: 0o644}, string(bundle))
	if err := errors.Join(append(errs, archive.Close())...); err != nil {
		return err
	}
	return publish(to.BaseImage(), func(disk *os.File) error { return tar2ext4.Convert(&tarball, disk) })
}
