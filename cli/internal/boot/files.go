package boot

import (
	"fmt"
	"os"
	"path/filepath"

	"quoll/cli/internal/config"
	"quoll/cli/internal/nofollow"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/historystore"
	"quoll/internal/hint"
)

// ImagePath returns the disk that lies under the VM's own.
func (in Instance) ImagePath() string {
	if in.Record.ImageDigest == "" {
		return in.Install.BaseImage()
	}
	return in.Home.DiskPath(in.Record.ImageDigest)
}

// openFiles opens each file that the plan asks for, and gives it to its program.
func (a attempt) openFiles(l *launch) error {
	if err := a.RunLock.PrepareLayers(a.Record); err != nil {
		return err
	}
	if err := a.beginHistories(); err != nil {
		return err
	}
	// No kernel or image is pruned between our choosing it and opening it.
	disks := a.Home.NewBatch()
	defer disks.Close()
	if err := disks.Hold(); err != nil {
		return err
	}
	kernel, err := a.chooseKernel()
	if err != nil {
		return err
	}
	for _, wanted := range l.plan.Files {
		file, err := a.openFile(l, wanted, kernel)
		if err != nil {
			return err
		}
		l.give(wanted.Role, wanted.Name, file)
		if wanted.ModeUnderRoot != 0 && os.Geteuid() == 0 {
			if err := file.Chmod(wanted.ModeUnderRoot); err != nil {
				return err
			}
		}
	}
	return nil
}

// beginHistories makes a checkpoint of each live share.
func (a attempt) beginHistories() error {
	spec := a.Record.Settings
	for _, share := range spec.LiveShares() {
		owner := historystore.Owner{
			VMID:       a.Record.ID,
			Share:      share,
			Unprotect:  spec.Unprotect,
			Limit:      spec.UndoLimit(),
			LayerBytes: spec.DiskBytes,
		}
		own := a.unattended()
		runsCommand := own != nil && len(own.Command.Args) > 0
		if err := a.Home.History(a.RunLock.Name, share.Key()).Start(owner, runsCommand); err != nil {
			return fmt.Errorf("cannot make a checkpoint of %s: %w", share.Host, err)
		}
	}
	return nil
}

// openFile leaves it to l to close what it opens. The run lock and the template close their own files.
func (a attempt) openFile(l *launch, wanted plan.File, kernel kernelPaths) (*os.File, error) {
	spec := a.Record.Settings
	var file *os.File
	var err error
	switch wanted.Source {
	case plan.TemplateState:
		return a.template.files.State, nil
	case plan.TemplateRAM:
		return a.template.files.RAM, nil
	case plan.TemplateDisk:
		return a.template.files.Disk, nil
	case plan.Disk:
		if a.RunLock.Disk == nil {
			return nil, fmt.Errorf("its disk is missing from %s", a.RunLock.Dir)
		}
		l.giveDiskLock(wanted.Role, a.RunLock.DiskLock)
		return a.RunLock.Disk, a.growDisk()
	case plan.Volume:
		volume, err := a.Home.AttachVolume(spec.Volumes[wanted.Index], a.RunLock.Name)
		l.giveDiskLock(wanted.Role, l.own(volume.DiskLock))
		return l.own(volume.Disk), err
	case plan.Window:
		if l.window == nil {
			file, err = newWindow()
			l.window = l.own(file)
		}
		return l.window, err
	case plan.Kernel:
		file, err = os.Open(kernel.image)
	case plan.Initramfs:
		file, err = os.Open(kernel.initramfs)
	case plan.Modules:
		file, err = os.Open(kernel.modules)
	case plan.Image:
		file, err = os.Open(a.ImagePath())
	case plan.Tool:
		file, err = os.Open(a.Home.DiskPath(spec.Tools[wanted.Index].Digest))
	case plan.ShareDir:
		file, err = OpenShare(a.Home, spec.Shares[wanted.Index])
	case plan.ShareLayer:
		file, err = os.Open(a.RunLock.LayerPath(wanted.Index, spec.Shares[wanted.Index]))
	case plan.ShareHistory:
		file, err = os.Open(a.Home.History(a.RunLock.Name, spec.Shares[wanted.Index].Key()).CheckpointsPath())
	default:
		err = fmt.Errorf("the plan asks for %s from an unknown source", wanted.Name)
	}
	return l.own(file), err
}

// giveDiskLock has a disk stay locked for as long as its hypervisor lives. lock is nil on a host where the disk's own
// descriptor holds the lock.
func (l *launch) giveDiskLock(role string, lock *os.File) {
	if lock != nil {
		l.give(role, "disk-lock", lock)
	}
}

// growDisk only lengthens the file. The guest grows the file system in it.
func (in Instance) growDisk() error {
	disk, size := in.RunLock.Disk, in.Record.Settings.DiskBytes
	info, err := disk.Stat()
	if err != nil || info.Size() >= size {
		return err
	}
	if err := disk.Truncate(size); err != nil {
		return err
	}
	return disk.Sync()
}

// OpenShare opens a share's directory, or the one that holds a single file, unless the share overlaps Quoll's own
// state. It follows no link: the path had none when it was given, and a guest that can write a directory above it
// could have planted one since.
func OpenShare(home *store.Home, share config.Share) (*os.File, error) {
	for _, state := range home.PrivateDirs() {
		_, holdsState := config.Within(share.Host, state)
		_, insideState := config.Within(state, share.Host)
		if holdsState || insideState {
			err := fmt.Errorf("cannot share %s: the guest would see Quoll's own state in %s",
				share.Host, filepath.Dir(state))
			return nil, hint.Wrap(err, "share a narrower folder, or move the state with QUOLL_HOME")
		}
	}
	path := share.Host
	if share.File {
		path = filepath.Dir(path)
		if info, err := os.Lstat(share.Host); err != nil || !info.Mode().IsRegular() {
			err := fmt.Errorf("cannot share %s: it is no longer a regular file", share.Host)
			return nil, hint.Wrap(err, "put it back, or remove the share with `quoll update --unshare`")
		}
	}
	dir, err := nofollow.OpenDir(path)
	if err != nil {
		return nil, fmt.Errorf("cannot share %s: %w", share.Host, err)
	}
	return dir, nil
}
