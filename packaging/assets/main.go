// Command assets makes what an installation's share/quoll directory holds: the guest's kernel, its initramfs and
// modules, and the built-in image. It runs at build time, on unpacked packages that the package manager has verified.
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"quoll/internal/install"
	"quoll/internal/kernel"
	"quoll/internal/kernel/unpack"
)

func main() {
	packages := flag.String("packages", "", "the unpacked packages")
	guest := flag.String("guest", "", "the guest program")
	prefix := flag.String("prefix", "", "the installation to fill")
	flag.Parse()
	log.SetFlags(0)
	to := install.At(*prefix)
	// The kernel comes first, since it says which architecture the installation's guests have.
	if err := writeKernel(*packages, *guest, to); err != nil {
		log.Fatal(err)
	}
	if err := writeBaseImage(*packages, to); err != nil {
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
	if err := write(file); err != nil {
		return errors.Join(err, file.Close())
	}
	if err := file.Close(); err != nil {
		return err
	}
	if err := os.Chmod(file.Name(), 0o644); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}

func readKernel(packages string) (*unpack.Kernel, error) {
	source, err := kernel.ReadSource(packages)
	if err != nil {
		return nil, err
	}
	k, err := unpack.Open(source.Data)
	if err != nil || k.HasModules {
		return k, err
	}
	files := unpack.Files{}
	err = source.EachModuleFile(k.Release, func(name string, data []byte) error {
		files[name] = data
		return nil
	})
	if err != nil {
		return nil, err
	}
	k.AddModules(files)
	return k, nil
}

func writeKernel(packages, guest string, to install.Installation) error {
	k, err := readKernel(packages)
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
	modules, err := k.ModulesDisk()
	if err != nil {
		return err
	}
	files := map[string][]byte{
		to.Kernel():        k.Image,
		to.Initramfs():     initramfs,
		to.Modules():       modules,
		to.KernelRelease(): []byte(k.Release + "\n"),
	}
	for name, data := range files {
		err := publish(name, func(file *os.File) error {
			_, err := file.Write(data)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
