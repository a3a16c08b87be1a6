package boot

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"quoll/cli/internal/hosttool"
)

// ErrNotInstalled follows the name of a program that was not found.
var ErrNotInstalled = errors.New("is not installed")

// findTool looks in PATH, but not where a guest could have put a program, and then where a plain
// user's PATH or a service's may not reach. It returns the real file, beside which its libraries are.
func findTool(name string, projects hosttool.Projects, hint string) (string, error) {
	for _, folder := range append(projects.Path(), "/usr/bin", "/usr/sbin", "/sbin", "/usr/local/bin", "/opt/homebrew/opt/e2fsprogs/sbin") {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("%s %w\nhint: %s", name, ErrNotInstalled, hint)
}

// installHint takes a package's names on Debian, Fedora and Arch.
func installHint(apt, dnf, pacman string) string {
	return fmt.Sprintf("as root, run `apt-get install %s`, `dnf install %s` or `pacman -S %s`", apt, dnf, pacman)
}

// FindMke2fs returns the program that FormatDisk runs.
func FindMke2fs() (string, error) {
	return findTool("mke2fs", nil, installHint("e2fsprogs", "e2fsprogs", "e2fsprogs")+", and on macOS `brew install e2fsprogs`")
}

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
	command.Args[0], command.Env = "mke2fs", []string{} // Its other names imply options.
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot format the disk: mke2fs: %w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
