package system

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/ipc/agentwire"
)

// Modprobe is the name under which the guest program calls LoadModules, for the kernel or for a user.
const Modprobe = runFolder + "/modprobe"

const modulesFolder = runFolder + "/modules"

func load(file string) error {
	module, err := os.ReadFile(file)
	if err == nil {
		err = unix.InitModule(module, "")
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("loading %s: %w", file, err)
	}
	return nil
}

// loadDrivers loads what the initramfs has for this kernel. Each is named so that it sorts after those it needs.
func loadDrivers() (err error) {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	folder := "/modules/" + unix.ByteSliceToString(system.Release[:])
	modules, _ := filepath.Glob(folder + "/*.ko")
	if port.OverVsock() {
		more, _ := filepath.Glob(folder + "/vsock/*.ko")
		modules = append(modules, more...)
	}
	for _, name := range modules {
		if strings.HasSuffix(name, "-virtio_blk.ko") {
			err = port.WithoutDisks(func() error { return load(name) })
		} else {
			err = load(name)
		}
		if err != nil {
			return err
		}
	}
	_ = os.RemoveAll("/modules") // Only to free the memory.
	return port.StopDisks()
}

// offerModules has the kernel ask us for the others as it needs them. Opening either device is such a need.
func offerModules() error {
	err := errors.Join(os.MkdirAll(runFolder, 0o755), os.Symlink("/proc/1/exe", Modprobe), os.MkdirAll("/dev/net", 0o755))
	// A kernel with these built in has the devices, and perhaps no such setting.
	_ = os.WriteFile("/proc/sys/kernel/modprobe", []byte(Modprobe), 0)
	_, _ = unix.Mknod("/dev/net/tun", unix.S_IFCHR, int(unix.Mkdev(10, 200))), unix.Chmod("/dev/net/tun", 0o666)
	_ = unix.Mknod("/dev/loop-control", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 237)))
	return err
}

// LoadModules takes modules' names or aliases, passes over modprobe's flags, and exits.
func LoadModules(args []string) {
	for _, name := range args {
		if strings.HasPrefix(name, "-") {
			continue
		} else if err := loadNamed(strings.ReplaceAll(name, "-", "_")); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(0)
}

// loadNamed reads the index, in which each line is a pattern and then the files to load.
func loadNamed(name string) error {
	index, err := os.ReadFile(modulesFolder + "/index")
	if err != nil {
		device, _ := port.Disk(agentwire.ModulesSerial)                        // If it is missing, so is the index.
		_ = mountAll(mount{"ext4", device, modulesFolder, unix.MS_RDONLY, ""}) // Another helper may have been first.
		if index, err = os.ReadFile(modulesFolder + "/index"); err != nil {
			return err
		}
	}
	for line := range strings.Lines(string(index)) {
		pattern, files, _ := strings.Cut(line, " ")
		if matched, _ := path.Match(pattern, name); matched {
			for file := range strings.FieldsSeq(files) {
				err = errors.Join(err, load(filepath.Join(modulesFolder, file)))
			}
			return err
		}
	}
	return fmt.Errorf("this VM has no module %s", name)
}
