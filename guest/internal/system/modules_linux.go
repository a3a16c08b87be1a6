package system

import (
	"bytes"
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
const Modprobe = "modprobe"

const modprobePath = RunDir + "/" + Modprobe

const modulesDir = RunDir + "/modules"

// signatureMark ends a module that has a signature.
const signatureMark = "~Module signature appended~\n"

func loadModule(file string) error {
	module, err := os.ReadFile(file)
	if err != nil {
		return fmt.Errorf("loading %s: %w", file, err)
	}
	// To check a signature takes longer than the rest of loading, and keeps nothing from a guest's root. A kernel
	// that insists on one gets it.
	err = unix.InitModule(bytes.TrimSuffix(module, []byte(signatureMark)), "")
	if errors.Is(err, unix.EKEYREJECTED) || errors.Is(err, unix.EPERM) {
		err = unix.InitModule(module, "")
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("loading %s: %w", file, err)
	}
	return nil
}

// loadDrivers loads what the initramfs has for this kernel. Each is named so that it sorts after those it needs.
func loadDrivers() error {
	var uname unix.Utsname
	if err := unix.Uname(&uname); err != nil {
		return err
	}
	dir := "/modules/" + unix.ByteSliceToString(uname.Release[:])
	modules, _ := filepath.Glob(dir + "/*.ko") // Glob fails only for a malformed pattern.
	if port.OverVsock() {
		vsockModules, _ := filepath.Glob(dir + "/vsock/*.ko")
		modules = append(modules, vsockModules...)
	}
	for _, file := range modules {
		if err := loadDriver(file); err != nil {
			return err
		}
	}
	_ = os.RemoveAll("/modules") // This only frees the memory.
	return port.UnbindDisks()
}

func loadDriver(file string) error {
	if strings.HasSuffix(file, "-virtio_blk.ko") {
		return port.WithoutProbing(func() error { return loadModule(file) })
	}
	return loadModule(file)
}

// enableModprobe has the kernel run this program for each further module that it needs.
func enableModprobe() error {
	if err := os.MkdirAll(RunDir, 0o755); err != nil {
		return err
	}
	if err := os.Symlink("/proc/1/exe", modprobePath); err != nil {
		return err
	}
	_ = os.WriteFile("/proc/sys/kernel/modprobe", []byte(modprobePath), 0) // A kernel without modules has no such file.
	return nil
}

// addModuleDevices makes the two devices that need a module as soon as they are opened.
func addModuleDevices() error {
	if err := os.MkdirAll("/dev/net", 0o755); err != nil {
		return err
	}
	// A kernel with these drivers built in has them already.
	_ = unix.Mknod("/dev/net/tun", unix.S_IFCHR, int(unix.Mkdev(10, 200)))
	_ = unix.Chmod("/dev/net/tun", 0o666)
	_ = unix.Mknod("/dev/loop-control", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 237)))
	return nil
}

// LoadModules takes modules' names or aliases, ignores modprobe's flags, and exits.
func LoadModules(args []string) {
	for _, name := range args {
		if strings.HasPrefix(name, "-") {
			continue
		}
		if err := loadByName(strings.ReplaceAll(name, "-", "_")); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(0)
}

// readModuleIndex mounts the disk of modules if it has to. Each line of the index is a pattern, and then the files
// to load.
func readModuleIndex() ([]byte, error) {
	const path = modulesDir + "/index"
	if index, err := os.ReadFile(path); err == nil {
		return index, nil
	}
	if device, err := port.Disk(agentwire.ModulesSerial); err == nil {
		// Another modprobe may have been first. If the disk is not mounted, the index is missing.
		_ = mountAll(mount{kind: "ext4", source: device, target: modulesDir, flags: unix.MS_RDONLY})
	}
	return os.ReadFile(path)
}

func loadByName(name string) error {
	index, err := readModuleIndex()
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(index)) {
		pattern, files, _ := strings.Cut(line, " ")
		if matched, err := path.Match(pattern, name); err != nil || !matched {
			continue
		}
		var errs []error
		for file := range strings.FieldsSeq(files) {
			errs = append(errs, loadModule(filepath.Join(modulesDir, file)))
		}
		return errors.Join(errs...)
	}
	return fmt.Errorf("this VM has no module %s", name)
}
