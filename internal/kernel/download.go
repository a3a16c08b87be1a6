package kernel

import (
	"context"
	_ "embed" // For the script.
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"quoll/internal/hint"
)

//go:embed apt.sh
var aptScript string

// Download has apt fetch Debian's newest kernel package into dir and check its signature.
// It returns the package's path.
func Download(ctx context.Context, dir, architecture string) (string, error) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return "", hint.New("this host has no apt",
			"install apt, dpkg, debootstrap and Debian's archive keys, "+
				"or give a Debian package to `quoll kernel import`")
	}
	deb := filepath.Join(dir, "kernel.deb")
	cmd := exec.CommandContext(ctx, "/bin/sh", "-euc", aptScript+`download_kernel "$1"`, "sh", deb)
	cmd.Env = append(os.Environ(), "TMPDIR="+dir, "guest_arch="+architecture)
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		// The error is not wrapped, since the script's exit status must not become quoll's.
		return "", fmt.Errorf("apt could not fetch a kernel (%s)", err.Error())
	}
	return deb, nil
}
