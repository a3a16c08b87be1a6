package boot

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/store"
	"quoll/internal/install"
	"quoll/internal/kernel"
	"quoll/internal/readfile"
	"quoll/internal/spawn"
	"quoll/schemas/settings"
)

// BuiltInRelease names the installation's kernel.
func BuiltInRelease(i install.Installation) (string, error) {
	release, err := readfile.Regular(i.KernelRelease(), readfile.MaxSystem)
	return strings.TrimSpace(string(release)), err
}

// OwnKernel returns the user's kernel, and whether VMs boot that one. One that was fetched gives way to a newer installation's.
func OwnKernel(i install.Installation, home *store.Home) (own store.Kernel, current bool, _ error) {
	own, exists, err := home.Kernel()
	if !exists {
		return own, false, err
	}
	builtIn, err := BuiltInRelease(i)
	return own, own.Pinned || kernel.Newer(own.Release, builtIn), err
}

// ImagePath returns the disk that lies under the VM's own.
func (m Machine) ImagePath() string {
	if m.Record.ImageDigest == "" {
		return m.Install.BaseImage()
	}
	return m.Home.DiskPath(m.Record.ImageDigest)
}

// openDisks returns the files that the hypervisor is to have.
func (m Machine) openDisks(d *draft) ([]spawn.File, error) {
	disks := m.Home.Disks()
	defer disks.Close()
	if err := disks.Hold(); err != nil {
		return nil, err
	}
	paths := map[string]string{"kernel": m.Install.Kernel(), "initramfs": m.Install.Initramfs(), "modules": m.Install.Modules(), "image": m.ImagePath()}
	own, current, err := OwnKernel(m.Install, m.Home)
	if err == nil && current {
		paths["kernel"], paths["modules"] = m.Home.DiskPath(own.Image), m.Home.DiskPath(own.Modules)
		paths["initramfs"], err = m.joinInitramfs(m.Home.DiskPath(own.Drivers))
	}
	var files []spawn.File
	give := func(name string, open func() (*os.File, error)) {
		var file *os.File
		if err == nil {
			file, err = open()
			files, d.opened = append(files, spawn.File{Name: name, File: file}), append(d.opened, file)
		}
	}
	for name, path := range paths {
		if m.template.use != settings.Template_save || name == "kernel" || name == "initramfs" {
			give(name, func() (*os.File, error) { return os.Open(path) })
		}
	}
	if m.template.use == settings.Template_save {
		return files, err
	} else if m.Claim.Disk == nil {
		return nil, fmt.Errorf("its disk is missing from %s", m.Claim.Folder)
	}
	files, err = append(files, spawn.File{Name: "disk", File: m.Claim.Disk}), cmp.Or(err, m.growDisk())
	// Such a hypervisor opens each file again, with the access that its policy gives to the descriptor's name.
	byName := slices.Contains([]string{settings.CloudHypervisor, settings.VZ}, m.Record.Settings.ChosenHypervisor())
	locks := []*os.File{m.Claim.DiskLock}
	for _, volume := range m.Record.Settings.Volumes {
		name := "volume"
		if volume.ReadOnly && byName {
			name = "volume-ro"
		}
		give(name, func() (*os.File, error) {
			held, err := m.Home.AttachVolume(volume, m.Claim.Name)
			locks, d.opened = append(locks, held.DiskLock), append(d.opened, held.DiskLock)
			return held.Disk, err
		})
	}
	for _, lock := range locks {
		if lock != nil {
			files = append(files, spawn.File{Name: "disk-lock", File: lock})
		}
	}
	for _, file := range files {
		// Under root the hypervisor runs as nobody. The folders of these files are private.
		if mode, ours := map[string]os.FileMode{"disk": 0o606, "volume": 0o606, "volume-ro": 0o604}[file.Name]; ours && err == nil && byName && os.Geteuid() == 0 {
			err = file.Chmod(mode)
		}
	}
	return files, err
}

// growDisk only lengthens the file. The guest grows the file system in it.
func (m Machine) growDisk() error {
	info, err := m.Claim.Disk.Stat()
	if err != nil || info.Size() >= m.Record.Settings.DiskBytes {
		return err
	}
	return errors.Join(m.Claim.Disk.Truncate(m.Record.Settings.DiskBytes), m.Claim.Disk.Sync())
}

// maxInitramfs bounds the agent and the drivers, which take a few MiB each.
const maxInitramfs = 512 << 20

// joinInitramfs puts another kernel's drivers after the installation's agent. The file is not
// private, since under root the hypervisor runs as nobody; its folder is.
func (m Machine) joinInitramfs(drivers string) (string, error) {
	agent, agentErr := readfile.Regular(m.Install.Initramfs(), maxInitramfs)
	modules, modulesErr := readfile.Regular(drivers, maxInitramfs)
	path := filepath.Join(m.Claim.Folder, "initramfs")
	if err := errors.Join(agentErr, modulesErr); err != nil {
		return "", err
	}
	return path, errors.Join(os.WriteFile(path, append(agent, modules...), 0o644), os.Chmod(path, 0o644))
}
