package hosttool

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// ext4Features are spelled out, so that the host's defaults cannot ask for more than the guest's kernel has.
const ext4Features = "none,sparse_super,large_file,huge_file,filetype,dir_index,dir_nlink,ext_attr,extent," +
	"flex_bg,meta_bg,extra_isize,64bit,metadata_csum"

// FindMke2fs returns the program that FormatDisk runs.
func FindMke2fs() (string, error) {
	advice := InstallAdvice("e2fsprogs", "e2fsprogs", "e2fsprogs") + ", and on macOS `brew install e2fsprogs`"
	return Find("mke2fs", nil, advice)
}

// FormatDisk makes the file system on a VM's new, empty disk. That is the last time that the host looks inside it.
// Only a disk that is kept needs a journal.
func FormatDisk(ctx context.Context, path string, kept bool) error {
	mke2fs, err := FindMke2fs()
	if err != nil {
		return err
	}
	features := ext4Features
	if kept {
		features += ",has_journal"
	}
	command := exec.CommandContext(ctx, mke2fs,
		"-q", "-F", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-O", features,
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", path)
	command.Args[0] = "mke2fs" // Its other names imply options.
	command.Env = []string{}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot format the disk: mke2fs: %w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
