package hypervisor

import (
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/store"
	"quoll/internal/readfile"
)

// MapsTemplates reports whether that QEMU can map RAM from a file that it may not write, as it can from 8.2 on.
func MapsTemplates(ctx context.Context, home *store.Home, qemu string) bool {
	cache := home.NotePath("qemu-version")
	heading := FileIdentity(qemu) + "\n"
	cached, _ := readfile.Regular(cache, readfile.MaxSystem) // Without it, QEMU is asked.
	version, found := strings.CutPrefix(string(cached), heading)
	if !found || version == "" {
		version, _ = askVersion(ctx, qemu)                      // One that does not answer is taken for an old one.
		_ = os.WriteFile(cache, []byte(heading+version), 0o600) // If this fails, it is asked again next time.
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "QEMU emulator version %d.%d", &major, &minor); err != nil {
		return false
	}
	return major > 8 || major == 8 && minor >= 2
}

// FileIdentity returns a text that changes when a file is replaced or rewritten.
func FileIdentity(path string) string {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // If it is missing, the start fails later and says why.
	return fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano())
}
