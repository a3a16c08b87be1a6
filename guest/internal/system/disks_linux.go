package system

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

// diskOptions give freed blocks back to the host, whose sparse file is zeros already.
const diskOptions = "discard,noinit_itable,no_prefetch_block_bitmaps"

// These are the kernel's ioctls FIFREEZE, FITHAW, FITRIM and EXT4_IOC_RESIZE_FS.
const (
	fifreeze     = 0xc0045877
	fithaw       = 0xc0045878
	fitrim       = 0xc0185879
	ext4ResizeFS = 0x40086610
)

const blockSize = 4096

// grow makes a file system fill its device.
func grow(top *os.File, device string) error {
	file, err := os.Open(device)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return ioctl(top, ext4ResizeFS, uint64(size/blockSize))
}

// TrimAndFreeze gives a file system's free blocks back to the host, and leaves it as clean as unmounting would, which
// the mounts on it prevent.
func TrimAndFreeze(top *os.File) {
	if err := ioctl(top, fitrim, 0, math.MaxUint64, 0); err != nil {
		log.Print("trimming a disk: ", err)
	}
	if err := Freeze(top); err != nil {
		log.Print("freezing a disk: ", err)
	}
}

// Freeze flushes a file system and leaves it clean. Whoever writes to it waits until Thaw.
func Freeze(top *os.File) error { return ioctl(top, fifreeze, 0) }

// Thaw undoes Freeze.
func Thaw(top *os.File) {
	if err := ioctl(top, fithaw, 0); err != nil {
		log.Print("thawing the disk: ", err)
	}
}

// MountVolume mounts the Nth volume, and returns its top directory, or nil if it is read-only. The volume's files are
// one directory down, since some programs refuse a directory that holds lost+found.
func MountVolume(number int, volume agent.Volume, uid, gid int) (*os.File, error) {
	device, err := port.Disk(agentwire.VolumeSerial(number))
	if err != nil {
		return nil, err
	}
	const top = RunDir + "/volume"
	whole := mount{kind: "ext4", source: device, target: top, options: diskOptions}
	if volume.ReadOnly {
		whole.flags = unix.MS_RDONLY
		whole.options = ""
	}
	err = mountAll(whole)
	if errors.Is(err, unix.EROFS) {
		return nil, errors.New("the last VM to write it was cut off; attach it once without :ro, to recover it")
	}
	if err != nil {
		return nil, err
	}
	defer func() {
		// Both were made a moment ago.
		_ = unix.Unmount(top, unix.MNT_DETACH)
		_ = os.Remove(top)
	}()
	files := mount{source: top + "/files", target: volume.Path, flags: unix.MS_BIND}
	if _, err := os.Stat(files.source); err != nil {
		// The volume is new.
		if volume.ReadOnly {
			files = mount{kind: "tmpfs", target: volume.Path, flags: unix.MS_RDONLY}
		} else if err := makeVolumeDir(files.source, volume.Path, uid, gid); err != nil {
			return nil, fmt.Errorf("making its first folder: %w", err)
		}
	}
	if err := mountAll(files); err != nil || volume.ReadOnly {
		return nil, err
	}
	return os.Open(top)
}

// makeVolumeDir makes the directory of a new volume's files, whole or not at all. It takes the owner and mode of the
// directory that it will cover, or if there is none, belongs to uid and gid.
func makeVolumeDir(dir, covered string, uid, gid int) error {
	mode := uint32(0o755)
	var stat unix.Stat_t
	if err := unix.Stat(covered, &stat); err == nil {
		uid = int(stat.Uid)
		gid = int(stat.Gid)
		mode = stat.Mode & 0o7777
	}
	temporary := dir + ".new"
	if err := os.MkdirAll(temporary, 0o700); err != nil {
		return err
	}
	if err := os.Chown(temporary, uid, gid); err != nil {
		return err
	}
	if err := unix.Chmod(temporary, mode); err != nil {
		return err
	}
	return os.Rename(temporary, dir)
}
