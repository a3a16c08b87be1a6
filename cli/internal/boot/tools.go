package boot

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// findTool looks in PATH, and then where a plain user's PATH or a service's may not reach.
func findTool(name, debianPackage string) (string, error) {
	for _, folder := range []string{"", "/usr/bin/", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(folder + name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s is not installed\nhint: on Debian or Ubuntu, run `sudo apt-get install %s`", name, debianPackage)
}

// FindQEMU returns the real file, beside which its libraries and firmware are.
func FindQEMU() (string, error) {
	path, err := findTool("qemu-system-x86_64", "qemu-system-x86")
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// FindMke2fs returns the program that FormatDisk runs.
func FindMke2fs() (string, error) { return findTool("mke2fs", "e2fsprogs") }

// FormatDisk makes the file system on a VM's new, empty disk. That is the last time that the host
// looks inside it. Only a disk that is kept needs a journal.
func FormatDisk(ctx context.Context, path string, kept bool) error {
	mke2fs, err := FindMke2fs()
	if err != nil {
		return err
	}
	// Spelled out, so that the host's defaults cannot ask for more than the guest's kernel has.
	features := "none,sparse_super,large_file,huge_file,filetype,dir_index,dir_nlink,ext_attr,extent,flex_bg,meta_bg,extra_isize,64bit,metadata_csum"
	if kept {
		features += ",has_journal"
	}
	command := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-O", features,
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", path)
	command.Env = []string{}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot format the disk: mke2fs: %w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
