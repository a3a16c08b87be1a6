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

const (
	fifreeze     = 0xc0045877
	fithaw       = 0xc0045878
	fitrim       = 0xc0185879
	ext4ResizeFS = 0x40086610
	blockSize    = 4096
)

// grow makes a file system fill its device. If that fails, the guest runs with what it had.
func grow(top *os.File, device string) {
	file, err := os.Open(device)
	var size int64
	if err == nil {
		defer file.Close()
		size, err = file.Seek(0, io.SeekEnd)
	}
	if err == nil {
		err = ioctl(top, ext4ResizeFS, uint64(size/blockSize))
	}
	if err != nil {
		log.Print("growing the disk: ", err)
	}
}

// PutAway gives a file system's free blocks back, and leaves it as clean as unmounting would, which
// the mounts on it prevent.
func PutAway(top *os.File) {
	if err := errors.Join(ioctl(top, fitrim, 0, math.MaxUint64, 0), ioctl(top, fifreeze, 0)); err != nil {
		log.Print("putting a disk away: ", err)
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

// MountVolume returns the top folder of a volume that is writable. The files are one folder down,
// since some programs refuse a folder that holds lost+found. A new volume takes the owner and mode
// of the folder that it covers, or if there is none, belongs to uid and gid.
func MountVolume(number int, volume agent.Volume, uid, gid int) (*os.File, error) {
	device, err := port.Disk(agentwire.VolumeSerial(number))
	if err != nil {
		return nil, err
	}
	stage := mount{"ext4", device, runFolder + "/volume", 0, diskOptions}
	if volume.ReadOnly {
		stage.flags, stage.options = unix.MS_RDONLY, ""
	}
	if err := mountAll(stage); errors.Is(err, unix.EROFS) {
		return nil, errors.New("the last VM to write it was cut off; attach it once without :ro, to recover it")
	} else if err != nil {
		return nil, err
	}
	defer func() { _, _ = unix.Unmount(stage.target, unix.MNT_DETACH), os.Remove(stage.target) }() // They were made a moment ago.
	files := mount{source: stage.target + "/files", target: volume.Path, flags: unix.MS_BIND}
	if _, absent := os.Stat(files.source); absent != nil && volume.ReadOnly {
		files = mount{kind: "tmpfs", target: volume.Path, flags: unix.MS_RDONLY}
	} else if absent != nil {
		like := unix.Stat_t{Uid: uint32(uid), Gid: uint32(gid), Mode: 0o755}
		_ = unix.Stat(volume.Path, &like)
		draft := files.source + ".new"
		err := errors.Join(os.MkdirAll(draft, 0o700), os.Chown(draft, int(like.Uid), int(like.Gid)), unix.Chmod(draft, like.Mode&0o7777), os.Rename(draft, files.source))
		if err != nil {
			return nil, fmt.Errorf("making its first folder: %w", err)
		}
	}
	if err := mountAll(files); err != nil || volume.ReadOnly {
		return nil, err
	}
	return os.Open(stage.target)
}
