// Command assets makes what Quoll's share folder holds, from unpacked distribution packages.
// It runs at build time, on files that the package manager has verified.
package main

import (
	"cmp"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"quoll/internal/install"
	"quoll/internal/kernel"
)

func main() {
	packages := flag.String("packages", "", "the unpacked packages")
	guest := flag.String("guest", "", "the guest program")
	prefix := flag.String("prefix", "", "the installation to fill")
	flag.Parse()
	log.SetFlags(0)
	to := install.At(*prefix)
	// The kernel first, since it says which architecture the installation's guests have.
	if err := cmp.Or(writeKernel(*packages, *guest, to), writeBase(*packages, to)); err != nil {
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
	k, err := kernel.Read(packages)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(guest)
	if err != nil {
		return err
	}
	return errors.Join(
		publish(to.Kernel(), content(k.Image)),
		publish(to.Initramfs(), func(file *os.File) error { return k.WriteInitramfs(file, program) }),
		publish(to.Modules(), k.WriteModules),
		publish(to.KernelRelease(), content([]byte(k.Release+"\n"))),
	)
}
